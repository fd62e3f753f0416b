"""Small heads on frozen networks (Sauer et al., 2021 and 2023), conditioned on each image's code."""

import math
from dataclasses import replace
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from sgan_lightning.evaluation.weights import weights_option
from sgan_lightning.interfaces import (
    Clock,
    Derived,
    Growable,
    ImageSpec,
    Judgement,
    TrunkDiscriminator,
    guarded,
)
from sgan_lightning.nn import Dense
from sgan_plugins.architectures.aided.codes import CODE_DIM, SHORT_CODE_DIM
from sgan_plugins.architectures.aided.trunk import DINOV2, Resize, Trunk
from sgan_plugins.architectures.backbone import Backbone, BackboneChoice, settings_of
from sgan_plugins.architectures.projected.critic import SpectralConv

MOBILENET = "mobilenetv3_large_100.ra_in1k"
CNN_FROM, CNN_UP_TO = 128, 256  # the resolutions at which the CNN sees the whole image
PROJECTION = 32
CROP_ABOVE = 1.25  # times the trunk's size: beyond it, resizing hides the finest detail


class Head(nn.Module):
    """Gives a logit for each token, by projection on the condition (Miyato and Koyama, 2018)."""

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


def _largest_view(spec: ImageSpec, batch: int, device: torch.device) -> int:
    return 98 if device.type == "cpu" else 224


def _default_cnn(spec: ImageSpec, batch: int) -> str | None:
    return MOBILENET if spec.resolution >= CNN_FROM else None


class AidedDiscriminator(TrunkDiscriminator, Growable):
    """Heads on two frozen networks: a vision transformer sees each image small, and a CNN sees its detail.

    The CNN takes whole images from 128 to 256 px, and a random crop of 256 px at each higher resolution.
    The transformer's first blocks also judge a crop at full scale, and catch patterns that fool the CNN.

    Args:
        trunk: The vision transformer: a timm name, or {model, size, taps, weights, pretrained}.
        largest_view: The trunk sees at most this many pixels a side, unless `trunk.size` is given.
        cnn: The CNN, which is named as the trunk is, or null for none.
        code_dim: The heads are conditioned on this many of a code's last numbers.
        width: How many channels a head on the trunk has. One on the CNN has 3/8 as many.
        group_size: How many images share their batch norm statistics.
        bfloat16: Run the trunk in bfloat16 on a GPU or CPU that has it, and the CNN on such a GPU.
    """

    replayable = True
    extras = ("codes",)

    def __init__(
        self,
        spec: ImageSpec,
        *,
        trunk: BackboneChoice = DINOV2,
        largest_view: Annotated[PositiveInt, Derived(_largest_view)] = 224,
        cnn: Annotated[BackboneChoice | None, Derived(_default_cnn)] = None,
        code_dim: Annotated[PositiveInt, Derived(lambda spec, batch: CODE_DIM)] = SHORT_CODE_DIM,
        width: PositiveInt = 128,
        group_size: PositiveInt = 16,
        bfloat16: bool = True,
    ) -> None:
        super().__init__(spec)
        with weights_option("discriminator.trunk.weights"):
            self.trunk = Trunk(spec, trunk, largest=largest_view, bfloat16=bfloat16)
        self.code_dim, self.group_size = code_dim, group_size
        self.resizes = nn.ModuleDict({str(spec.resolution): self.trunk.resize})
        for resolution in spec.pyramid()[:-1]:
            size = spec.size_at(resolution)
            seen = self.trunk.size_for(min(max(size) * 7 // 8, self.trunk.side))
            self.resizes[str(resolution)] = Resize(size, seen)

        def heads(channels: list[int], width: int) -> nn.ModuleList:
            return nn.ModuleList(
                Head(each, width, code_dim + spec.num_classes, group_size) for each in channels
            )

        self.whole = heads([self.trunk.channels] * (len(self.trunk.taps) + 1), width)
        self.cnn, self.cnn_heads = None, nn.ModuleDict()
        if cnn is not None:
            settings = settings_of(cnn)
            with weights_option("discriminator.cnn.weights"):
                self.cnn = Backbone(spec, replace(settings, size=settings.size or 64), half=bfloat16)
            levels = [channels for channels, _ in self.cnn.shapes]
            for resolution in self._cnn_scales(spec.resolution):
                self.cnn_heads[str(resolution)] = heads(levels, max(width * 3 // 8, 1))
        self.detail = heads([self.trunk.channels] * 2 * self._needs_crop(spec.resolution), width)

    def extract(self, images: Tensor) -> list[Tensor]:
        grown = guarded(lambda _: self.stage.resolution, Clock())
        features = self.trunk(self.resizes[str(grown)](images), self.trunk.taps)
        for resolution in self._cnn_scales(grown):
            assert self.cnn is not None
            view = F.avg_pool2d(images, grown // resolution) if resolution < grown else images
            view = _random_crop(view, self.spec.size_at(CNN_UP_TO)) if resolution > CNN_UP_TO else view
            first, *others = (level.to(images.dtype) for level in self.cnn(view))
            features += [F.avg_pool2d(first, 2), *others]  # a head on the largest map would cost the most
        if self._needs_crop(grown):
            features += self.trunk(_random_crop(images, self.trunk.size), self.trunk.taps[:1])
        return features

    def judge(self, features: list[Tensor], labels: Tensor, **extras: Tensor) -> Judgement:
        codes = extras["codes"]
        condition = torch.cat([F.pad(codes, (self.code_dim - codes.shape[1], 0)), labels], 1)
        return Judgement(
            {
                name: torch.cat([head(level, condition) for head, level in view], 1)
                for name, view in self._views(features).items()
            }
        )

    def aligned(self, features: list[Tensor]) -> list[Tensor]:
        """Return the trunk's deep maps of the whole image, in which two images compare place by place."""
        return features[1 : len(self.whole)]

    def summaries(self, features: list[Tensor]) -> list[Tensor]:
        """Return the means [N, channels] of the CNN's two deepest maps of the whole image, if it saw one."""
        view = self._views(features).get(f"cnn{min(self.stage.resolution, CNN_UP_TO)}", [])
        return [level.mean((2, 3)) for _, level in view[-2:]]

    def _views(self, features: list[Tensor]) -> dict[str, list[tuple[nn.Module, Tensor]]]:
        """Pair each map that `extract` gave with its head, under the name of the view that it is of."""
        grown, maps = self.stage.resolution, iter(features)
        views: dict[str, Any] = {"whole": self.whole}
        for resolution, heads in zip(self._cnn_scales(grown), self.cnn_heads.values(), strict=False):
            views[f"cnn{resolution}"] = heads
        if self._needs_crop(grown):
            views["detail"] = self.detail
        return {name: [(head, next(maps)) for head in heads] for name, heads in views.items()}

    def _cnn_scales(self, grown: int) -> list[int]:
        """List the resolutions at which the CNN sees a stage's images: whole at the first, then cropped."""
        if self.cnn is None or grown < min(CNN_FROM, self.spec.resolution):
            return []
        return [each for each in self.spec.pyramid() if min(grown, CNN_UP_TO) <= each <= grown]

    def _needs_crop(self, grown: int) -> bool:
        (height, width), (seen_height, seen_width) = self.spec.size_at(grown), self.trunk.size
        fits = height >= seen_height and width >= seen_width
        return fits and height * width > CROP_ABOVE**2 * seen_height * seen_width


def _random_crop(images: Tensor, size: tuple[int, int]) -> Tensor:
    for axis, length in enumerate(size, 2):
        start = torch.randint(images.shape[axis] - length + 1, (len(images), 1), device=images.device)
        index = (start + torch.arange(length, device=images.device))[:, None, :, None]
        images = images.take_along_dim(index if axis == 2 else index.mT, axis)
    return images
