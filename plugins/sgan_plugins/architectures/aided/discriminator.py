"""Small heads on a frozen vision transformer (Sauer et al., 2023), conditioned on each image's code."""

import math
from typing import Annotated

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
from sgan_plugins.architectures.backbone import BackboneChoice
from sgan_plugins.architectures.projected.critic import SpectralConv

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


class AidedDiscriminator(TrunkDiscriminator, Growable):
    """Heads on a frozen vision transformer's tokens. Large images are also judged on crops at full scale.

    The trunk sees the whole image small, so its cost hardly grows with the resolution.

    Args:
        trunk: The vision transformer: a timm name, or {model, size, taps, weights, pretrained}.
        largest_view: The trunk sees at most this many pixels a side, unless `trunk.size` is given.
        paired_crops: Crop each fake where its real is cropped, at every scale, and judge it on deeper layers.
        code_dim: The heads are conditioned on this many of a code's last numbers.
        width: How many channels a head has.
        group_size: How many images share their batch norm statistics.
        bfloat16: Run the trunk in bfloat16 on a GPU or CPU that has it.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        trunk: BackboneChoice = DINOV2,
        largest_view: Annotated[
            PositiveInt, Derived(lambda spec, batch, device: 98 if device.type == "cpu" else 224)
        ] = 224,
        paired_crops: Annotated[bool, Derived(lambda spec, batch: True)] = False,
        code_dim: Annotated[PositiveInt, Derived(lambda spec, batch: CODE_DIM)] = SHORT_CODE_DIM,
        width: PositiveInt = 128,
        group_size: PositiveInt = 16,
        bfloat16: bool = True,
    ) -> None:
        super().__init__(spec)
        with weights_option("discriminator.trunk.weights"):
            self.trunk = Trunk(spec, trunk, largest=largest_view, bfloat16=bfloat16)
        self.paired_crops, self.code_dim, self.group_size = paired_crops, code_dim, group_size
        self.trunk_extras = ("corners",) if paired_crops else ()
        self.extras = ("codes", *self.trunk_extras)

        lower = spec.pyramid()[:-1]
        self.resizes = nn.ModuleDict({str(spec.resolution): self.trunk.resize})
        for resolution in lower:
            size = spec.size_at(resolution)
            seen = self.trunk.size_for(min(max(size) * 7 // 8, self.trunk.side))
            self.resizes[str(resolution)] = Resize(size, seen)
        # The resolutions at which a crop is judged. A lower one must hold enough to repay its own crop.
        self.cropped = [each for each in lower if paired_crops and self._exceeds_trunk(each, 2)]
        self.cropped += [spec.resolution] * self._exceeds_trunk(spec.resolution, CROP_ABOVE)
        self.crop_taps = self.trunk.taps[: 2 if paired_crops else 1]

        def heads(count: int) -> nn.ModuleList:
            settings = self.trunk.channels, width, code_dim + spec.num_classes, group_size
            return nn.ModuleList(Head(*settings) for _ in range(count))

        self.whole = heads(len(self.trunk.taps) + 1)
        self.detail = heads(len(self.cropped) * (len(self.crop_taps) + 1))

    def extract(self, images: Tensor, **extras: Tensor) -> list[Tensor]:
        grown = guarded(lambda _: self.stage.resolution, Clock())
        features = self.trunk(self.resizes[str(grown)](images), self.trunk.taps)
        for resolution in self.cropped:
            if resolution <= grown:
                scaled = images if resolution == grown else F.avg_pool2d(images, grown // resolution)
                features += self.trunk(self._crop(scaled, extras.get("corners")), self.crop_taps)
        return features

    def judge(self, features: list[Tensor], labels: Tensor, **extras: Tensor) -> Judgement:
        codes = extras["codes"]
        condition = torch.cat([F.pad(codes, (self.code_dim - codes.shape[1], 0)), labels], 1)
        logits = [head(x, condition) for head, x in zip([*self.whole, *self.detail], features, strict=False)]
        names = ["whole", *(f"crop{resolution}" for resolution in self.cropped)]
        return Judgement(
            {name: torch.cat(view, 1) for name, view in zip(names, self._views(logits), strict=False)}
        )

    def aligned(self, features: list[Tensor]) -> list[Tensor]:
        """Stack the deep maps of each view in which a fake and its real compare place by place."""
        views = self._views(features)
        return [torch.stack(view[1:], 1) for view in (views if self.paired_crops else views[:1])]

    def _views(self, maps: list[Tensor]) -> list[list[Tensor]]:
        """Group the maps of the whole image, then those of each crop."""
        first, each = len(self.whole), len(self.crop_taps) + 1
        return [maps[:first], *(maps[start : start + each] for start in range(first, len(maps), each))]

    def _exceeds_trunk(self, resolution: int, factor: float) -> bool:
        (height, width), (seen_height, seen_width) = self.spec.size_at(resolution), self.trunk.size
        fits = height >= seen_height and width >= seen_width
        return fits and height * width > factor**2 * seen_height * seen_width

    def _crop(self, images: Tensor, corners: Tensor | None) -> Tensor:
        """Cut out the trunk's size, at `corners` [N, 2] from 0 to 1 or else at random."""
        for axis, length in enumerate(self.trunk.size, 2):
            starts = images.shape[axis] - length + 1
            if corners is None:
                start = torch.randint(starts, (len(images), 1), device=images.device)
            else:  # a fifth of the crops touch a border, whose pixels would otherwise hardly be judged
                start = ((corners[:, axis - 2, None] * 1.25 - 0.125) * starts).long().clamp(0, starts - 1)
            index = (start + torch.arange(length, device=images.device))[:, None, :, None]
            images = images.take_along_dim(index if axis == 2 else index.mT, axis)
        return images
