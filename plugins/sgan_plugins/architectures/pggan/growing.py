"""How a new resolution fades into the two networks (Karras et al., 2018, figure 2)."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Discriminator, Growable, ImageSpec, Judgement
from sgan_lightning.nn import minibatch_stddev, working_dtype
from sgan_plugins.architectures.pggan.layers import Conv, Dense
from sgan_plugins.architectures.stylegan2.settings import freeze_first, widths


class GrowingNetwork(Growable):
    """A network that grows. Modules that exist once for each resolution are named b4, b8 and so on.

    Args:
        half_resolutions: How many of a stage's highest resolutions use bfloat16 on a GPU that has it.
    """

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
        self.channels = widths(spec, channel_base, channel_max, channel_min)
        # A block below the lowest would have this many channels.
        self.next_width = min(max(2 * channel_base // min(self.channels), channel_min), channel_max)
        self.half_resolutions = half_resolutions

    @property
    def active_resolutions(self) -> list[int]:
        """List the resolutions in use, from the lowest to that of the current stage."""
        lowest, *higher = self.channels
        return [lowest, *(resolution for resolution in higher if resolution <= self.stage.resolution)]

    def cast(self, x: Tensor, resolution: int, full: Tensor) -> Tensor:
        """Cast x to the type of that block: `full`'s type, or bfloat16. float16 would need a clamp."""
        half = resolution > max(self.stage.resolution >> self.half_resolutions, min(self.channels))
        return x.to(working_dtype(full, half, float16=False))

    @staticmethod
    def each(resolutions: Iterable[int], build: Callable[[int], nn.Module]) -> nn.ModuleDict:
        return nn.ModuleDict({f"b{resolution}": build(resolution) for resolution in resolutions})


class GrowingGenerator(GrowingNetwork):
    """A generator that can draw an image from the features of any resolution."""

    def __init__(self, spec: ImageSpec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.torgb = self.each(
            self.channels,
            lambda resolution: Conv(self.channels[resolution], spec.channels, 1, activation=False),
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

    def __init__(
        self, channels: int, size: tuple[int, int], features: int, outputs: int, group_size: int
    ) -> None:
        super().__init__()
        self.conv = Conv(channels + (group_size > 1), channels, 3)
        self.fc = Dense(channels * size[0] * size[1], features)
        self.out = Dense(features, outputs, activation=False)
        self.group_size = group_size

    def forward(self, x: Tensor) -> Tensor:
        if self.group_size > 1:
            x = minibatch_stddev(x, self.group_size)
        return self.fc(self.conv(x).flatten(1))


class GrowingDiscriminator(GrowingNetwork, Discriminator):
    """A discriminator that takes any stage's images. Each `block(in_channels, out_channels)` halves them.

    Args:
        group_size: How many images the minibatch standard deviation is taken over; 1 removes that layer.
    """

    def __init__(
        self,
        spec: ImageSpec,
        block: Callable[[int, int], nn.Module],
        outputs: int,
        *,
        group_size: PositiveInt = 4,
        freeze_layers: NonNegativeInt = 0,
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        channels = self.channels
        lowest, *higher = channels
        self.group_size = group_size
        self.fromrgb = self.each(channels, lambda resolution: Conv(spec.channels, channels[resolution], 1))
        self.blocks = self.each(
            reversed(higher), lambda resolution: block(channels[resolution], channels[resolution // 2])
        )
        self.epilogue = Epilogue(channels[lowest], spec.size_at(lowest), self.next_width, outputs, group_size)
        freeze_first(freeze_layers, [self.fromrgb[f"b{spec.resolution}"], *self.blocks.modules()])

    def halve(self, x: Tensor, resolution: int) -> Tensor:
        return self.blocks[f"b{resolution}"](x)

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
            x = self.cast(self.halve(x, resolution), resolution // 2, images)
            if resolution == newest and (alpha := self.fade(x)) is not None:
                x = self._enter(F.avg_pool2d(images, 2), newest // 2).lerp(x, alpha)
        features = self.epilogue(x)
        return self.read(self.epilogue.out(features), labels, features)

    def _enter(self, images: Tensor, resolution: int) -> Tensor:
        # A single channel has no layout for the convolution to follow.
        x = self.fromrgb[f"b{resolution}"](self.cast(images, resolution, images))
        return x.contiguous(memory_format=torch.channels_last)
