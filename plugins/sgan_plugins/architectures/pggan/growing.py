"""How a new resolution fades into the two networks (Karras et al., 2018, figure 2)."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import (
    Clock,
    Discriminator,
    Growable,
    ImageSpec,
    Judgement,
    Scheduled,
    Stage,
    guarded,
    value_at,
)
from sgan_lightning.nn import minibatch_stddev, working_dtype
from sgan_plugins.architectures.pggan.layers import Conv, Dense
from sgan_plugins.architectures.stylegan2.settings import Level, freeze_first, plan_levels


class GrowingNetwork(Growable):
    """A network that grows. Modules that exist once for each resolution are named b4, b8 and so on.

    Args:
        half_resolutions: How many of a stage's highest resolutions use bfloat16 on a GPU that has it.
    """

    blocks: nn.ModuleDict

    def __init__(
        self,
        spec: ImageSpec,
        *,
        channel_base: PositiveInt = 16384,
        channel_max: PositiveInt = 512,
        channel_min: PositiveInt = 1,
        half_resolutions: NonNegativeInt = 4,
    ) -> None:
        super().__init__(spec)
        self.levels = plan_levels(spec, channel_base, channel_max, channel_min, half_resolutions)
        # A block below the lowest would have this many channels.
        self.next_width = min(max(2 * channel_base // self.levels[0].resolution, channel_min), channel_max)
        self.half_resolutions = half_resolutions

    @property
    def active_resolutions(self) -> list[int]:
        """List the resolutions in use, from the lowest to that of the current stage."""
        lowest, *higher = (level.resolution for level in self.levels)
        return [lowest, *(resolution for resolution in higher if resolution <= self.stage.resolution)]

    def cast(self, x: Tensor, resolution: int, full: Tensor) -> Tensor:
        """Cast x to the type of that block: `full`'s type, or bfloat16. float16 would need a clamp."""
        half = resolution > max(self.stage.resolution >> self.half_resolutions, self.levels[0].resolution)
        return x.to(working_dtype(full, half, float16=False))

    def run_block(self, x: Tensor, resolution: int) -> Tensor:
        return self.blocks[f"b{resolution}"](x)

    @staticmethod
    def each(levels: Iterable[Level], build: Callable[[Level], nn.Module]) -> nn.ModuleDict:
        return nn.ModuleDict({f"b{level.resolution}": build(level) for level in levels})


class FadingShortcuts(GrowingNetwork):
    """A growing network whose blocks may have a shortcut, `skip`, that fades in after the block itself.

    Args:
        residual: Give each block a shortcut.
        residual_start_kimg: How many kimg after a block is added its shortcut begins to fade in.
        residual_fade_kimg: How many kimg a shortcut takes to fade in.
    """

    def __init__(
        self,
        spec: ImageSpec,
        *,
        residual: bool = False,
        residual_start_kimg: Scheduled = 0,
        residual_fade_kimg: Scheduled = 0,
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.residual, self.residual_fade = residual, (residual_start_kimg, residual_fade_kimg)

    @property
    def is_growing(self) -> bool:
        return super().is_growing or self.beta(self.spec.resolution, self.stage) < 1

    def beta(self, resolution: int, stage: Stage) -> float:
        """Return the weight of the shortcut at `resolution`. Only the newest is still on its way to 1."""
        start, length = (value_at(kimg, Clock(resolution=resolution)) for kimg in self.residual_fade)
        elapsed = stage.kimg - start
        if resolution < stage.resolution or elapsed >= length:
            return 1
        return elapsed / length if elapsed > 0 else 0

    def run_block(self, x: Tensor, resolution: int) -> Tensor:
        """Return (block(x) + β · skip(x))/√(1 + β²), which keeps the variance of the block's output."""
        block: Any = self.blocks[f"b{resolution}"]
        y, weight = block(x), partial(self.beta, resolution)
        if block.skip is None or guarded(lambda _: weight(self.stage) == 0, Clock()):
            return y
        if (beta := self.fade(y, weight)) is None:
            return (y + block.skip(x)) * math.sqrt(0.5)
        return y.addcmul(block.skip(x), beta) * (1 + beta.square()).rsqrt()


class GrowingGenerator(GrowingNetwork):
    """A generator that can draw an image from the features of any resolution."""

    def __init__(self, spec: ImageSpec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.torgb = self.each(
            self.levels, lambda level: Conv(level.channels, spec.channels, 1, activation=False)
        )

    def draw(self, x: Tensor, previous: Tensor | None, dtype: torch.dtype) -> Tensor:
        """Draw the stage's image from the features of its resolution and of the one before."""
        newest = self.active_resolutions[-1]
        image = self.torgb[f"b{newest}"](x).to(dtype)
        if previous is not None and (alpha := self.fade(image)) is not None:
            coarse = self.torgb[f"b{newest // 2}"](previous).to(dtype)
            image = F.interpolate(coarse, scale_factor=2).lerp(image, alpha)
        if self.training or newest == self.spec.resolution:
            return image
        return F.interpolate(image, scale_factor=self.spec.resolution // newest)


class Epilogue(nn.Module):
    """Turns the lowest resolution into a vector of features, which `out` turns into the outputs."""

    def __init__(self, level: Level, features: int, outputs: int, group_size: int) -> None:
        super().__init__()
        self.conv = Conv(level.channels + (group_size > 1), level.channels, 3)
        self.fc = Dense(level.channels * math.prod(level.size), features)
        self.out = Dense(features, outputs, activation=False)
        self.group_size = group_size

    def forward(self, x: Tensor) -> Tensor:
        if self.group_size > 1:
            x = minibatch_stddev(x, self.group_size)
        return self.fc(self.conv(x).flatten(1))


class GrowingDiscriminator(GrowingNetwork, Discriminator):
    """A discriminator that takes any stage's images. Each `block(level)` halves them.

    Args:
        group_size: How many images the minibatch standard deviation is taken over; 1 removes that layer.
    """

    def __init__(
        self,
        spec: ImageSpec,
        block: Callable[[Level], nn.Module],
        outputs: int,
        *,
        group_size: PositiveInt = 4,
        freeze_layers: NonNegativeInt = 0,
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        lowest, *higher = self.levels
        self.group_size = group_size
        self.fromrgb = self.each(self.levels, lambda level: Conv(spec.channels, level.channels, 1))
        self.blocks = self.each(reversed(higher), block)
        self.epilogue = Epilogue(lowest, self.next_width, outputs, group_size)
        freeze_first(freeze_layers, [self.fromrgb[f"b{spec.resolution}"], *self.blocks.modules()])

    @abstractmethod
    def read(self, outputs: Tensor, labels: Tensor, features: Tensor) -> Judgement:
        """Turn the last layer's outputs into logits."""

    def forward(self, images: Tensor, labels: Tensor) -> Judgement:
        resolutions = self.active_resolutions
        newest = resolutions[-1]
        images = images.contiguous(memory_format=torch.channels_last)
        if images.shape[2:] != self.spec.size_at(newest):  # as a generator in evaluation mode draws them
            images = F.avg_pool2d(images, self.spec.resolution // newest)
        x = self._enter(images, newest)
        for resolution in reversed(resolutions[1:]):
            x = self.cast(self.run_block(x, resolution), resolution // 2, images)
            if resolution == newest and (alpha := self.fade(x)) is not None:
                x = self._enter(F.avg_pool2d(images, 2), newest // 2).lerp(x, alpha)
        features = self.epilogue(x)
        return self.read(self.epilogue.out(features), labels, features)

    def _enter(self, images: Tensor, resolution: int) -> Tensor:
        # A single channel has no layout for the convolution to follow.
        x = self.fromrgb[f"b{resolution}"](self.cast(images, resolution, images))
        return x.contiguous(memory_format=torch.channels_last)
