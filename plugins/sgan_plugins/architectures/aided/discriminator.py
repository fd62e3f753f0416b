"""Small heads on a frozen vision transformer (Sauer et al., 2023), conditioned on each image's code."""

import math

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from sgan_lightning.evaluation.weights import weights_option
from sgan_lightning.interfaces import ImageSpec, Judgement, TrunkDiscriminator
from sgan_lightning.nn import Dense
from sgan_plugins.architectures.aided.codes import CODE_DIM
from sgan_plugins.architectures.aided.trunk import DINOV2, Trunk
from sgan_plugins.architectures.backbone import BackboneChoice
from sgan_plugins.architectures.projected.critic import SpectralConv

PROJECTION = 32
CROP_ABOVE = 1.25  # times the trunk's size: beyond it, resizing hides the finest detail


class Head(nn.Module):
    """A logit for each token, by projection on the condition (Miyato and Koyama, 2018)."""

    def __init__(self, channels: int, width: int, condition_dim: int, group_size: int) -> None:
        super().__init__()
        sizes = (channels, width, 1), (width, width, 3), (width, PROJECTION, 1)
        self.first, self.second, self.out = layers = [SpectralConv(*size, down=False) for size in sizes]
        for layer in layers:
            nn.init.normal_(layer.weight)  # so that one rate suits every layer
        self.second.padding = 1
        self.norms = nn.ModuleList(nn.BatchNorm2d(width, track_running_stats=False) for _ in range(2))
        self.embed = Dense(condition_dim, PROJECTION, bias_init=1)
        self.group_size = group_size

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        x = self._activate(self.first(x), self.norms[0])
        x = self.out(x + self._activate(self.second(x), self.norms[1]))
        return (x * self.embed(condition)[:, :, None, None]).sum(1).flatten(1) / (2 * math.sqrt(PROJECTION))

    def _activate(self, x: Tensor, norm: nn.Module) -> Tensor:
        """The statistics come from fixed groups, so they do not depend on the micro-batch."""
        return F.leaky_relu(torch.cat([norm(group) for group in x.split(self.group_size)]), 0.2)


class AidedDiscriminator(TrunkDiscriminator):
    """Heads on a frozen vision transformer's tokens. Large images are also judged on a crop at full size.

    Args:
        trunk: A timm name, or {model, size, taps, weights, pretrained}.
        width: Channels in a head.
        group_size: How many images share their batch norm statistics.
        bfloat16: Run the trunk in bfloat16 on a GPU or CPU that has it.
    """

    replayable = True
    extras = ("codes",)

    def __init__(
        self,
        spec: ImageSpec,
        *,
        trunk: BackboneChoice = DINOV2,
        width: PositiveInt = 128,
        group_size: PositiveInt = 16,
        bfloat16: bool = True,
    ) -> None:
        super().__init__(spec)
        with weights_option("discriminator.trunk.weights"):
            self.trunk, self.group_size = Trunk(spec, trunk, bfloat16=bfloat16), group_size
        height, across = self.trunk.size
        crops = (
            spec.height >= height
            and spec.width >= across
            and spec.height * spec.width > (CROP_ABOVE**2 * height * across)
        )
        self.crop_taps = self.trunk.taps[:1] if crops else []

        def heads(taps: list[int]) -> nn.ModuleList:
            settings = self.trunk.channels, width, CODE_DIM + spec.num_classes, group_size
            return nn.ModuleList(Head(*settings) for _ in range(len(taps) + 1 if taps else 0))

        self.whole, self.detail = heads(self.trunk.taps), heads(self.crop_taps)

    def extract(self, images: Tensor) -> list[Tensor]:
        features = self.trunk(self.trunk.resize(images), self.trunk.taps)
        return features + self.trunk(self._crop(images), self.crop_taps) if self.crop_taps else features

    def judge(self, features: list[Tensor], labels: Tensor, **extras: Tensor) -> Judgement:
        condition = torch.cat([extras["codes"], labels], 1)
        logits = [head(x, condition) for head, x in zip([*self.whole, *self.detail], features, strict=True)]
        views = {"whole": logits[: len(self.whole)], "detail": logits[len(self.whole) :]}
        return Judgement({name: torch.cat(view, 1) for name, view in views.items() if view})

    def aligned(self, features: list[Tensor]) -> list[Tensor]:
        """The deep maps of the whole image, which compare place by place between two images."""
        return features[1 : len(self.whole)]

    def _crop(self, images: Tensor) -> Tensor:
        for axis, length in enumerate(self.trunk.size, 2):
            start = torch.randint(images.shape[axis] - length + 1, (len(images), 1), device=images.device)
            index = (start + torch.arange(length, device=images.device))[:, None, :, None]
            images = images.take_along_dim(index if axis == 2 else index.mT, axis)
        return images
