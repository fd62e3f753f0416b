"""The smallest parts that meet the contracts, to try other parts against."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.interfaces import Discriminator, Extractor, ImageSpec, Judgement, Noise, StyleGenerator

SPEC = ImageSpec(3, 16, 16)


class ToyGenerator(StyleGenerator):
    """One dense layer to W, and one from the two styles to the pixels."""

    z_dim = w_dim = 8
    num_ws = 2
    replayable = True

    def __init__(self, spec: ImageSpec = SPEC) -> None:
        super().__init__(spec)
        self.mapping = nn.Linear(self.z_dim + spec.num_classes, self.w_dim)
        self.synthesis = nn.Linear(self.num_ws * self.w_dim, spec.channels * spec.height * spec.width)

    def map(self, z: Tensor, labels: Tensor, *, track: bool = False) -> Tensor:
        return self.mapping(torch.cat([z, labels], 1))

    def w_centre(self, labels: Tensor) -> Tensor:
        return self.map(labels.new_zeros(len(labels), self.z_dim), labels)

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        spec = self.spec
        return self.synthesis(ws.flatten(1)).tanh().unflatten(1, (spec.channels, spec.height, spec.width))


class ToyDiscriminator(Discriminator):
    """Has two heads of different widths, so that a part which assumes a single logit fails."""

    replayable = True

    def __init__(self, spec: ImageSpec = SPEC) -> None:
        super().__init__(spec)
        self.body = nn.Linear(spec.channels * spec.height * spec.width + spec.num_classes, 8)
        self.heads = nn.ModuleDict({"whole": nn.Linear(8, 1), "patches": nn.Linear(8, 4)})

    def forward(self, images: Tensor, labels: Tensor) -> Judgement:
        features = self.body(torch.cat([images.flatten(1), labels], 1)).tanh()
        return Judgement({name: head(features) for name, head in self.heads.items()}, features=features)


@dataclass(frozen=True)
class ToyExtractor(Extractor):
    """The mean of each channel in each quarter of the image: features that need no download."""

    def protocol(self, spec: ImageSpec) -> dict[str, Any]:
        return {"extractor": "toy"}

    def load(self, spec: ImageSpec, device: torch.device) -> Callable[[Tensor], Tensor]:
        return lambda pixels: F.adaptive_avg_pool2d(pixels / 255, 2).flatten(1)
