"""How a new resolution fades into the two networks (Karras et al., 2018, figure 2)."""

from abc import abstractmethod
from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Discriminator, Growable, ImageSpec, Judgement
from sgan_lightning.nn import minibatch_stddev, working_dtype
from sgan_plugins.architectures.pggan.layers import Conv, Dense
from sgan_plugins.architectures.stylegan2.settings import widths


class GrowingNetwork(Growable):
    """Modules that exist once for each resolution are named b4, b8 and so on."""

    def __init__(
        self, spec: ImageSpec, channel_base: int, channel_max: int, channel_min: int, half_resolutions: int
    ) -> None:
        super().__init__(spec)
        self.channels = widths(spec, channel_base, channel_max, channel_min)
        self.half_resolutions = half_resolutions

    @property
    def active_resolutions(self) -> list[int]:
        """From the lowest to the stage's."""
        lowest, *higher = self.channels
        return [lowest, *(resolution for resolution in higher if resolution <= self.stage.resolution)]

    def cast(self, x: Tensor, resolution: int, full: Tensor) -> Tensor:
        """x in the type of that resolution's block: `full`'s, or bfloat16. float16 would need a clamp."""
        half = resolution > max(self.stage.resolution >> self.half_resolutions, min(self.channels))
        return x.to(working_dtype(full, half, float16=False))

    @staticmethod
    def each(resolutions: Iterable[int], build: Callable[[int], nn.Module]) -> nn.ModuleDict:
        return nn.ModuleDict({f"b{resolution}": build(resolution) for resolution in resolutions})


class GrowingGenerator(GrowingNetwork):
    """Can draw an image from the features of any resolution."""

    def __init__(
        self, spec: ImageSpec, channel_base: int, channel_max: int, channel_min: int, half_resolutions: int
    ) -> None:
        super().__init__(spec, channel_base, channel_max, channel_min, half_resolutions)
        self.torgb = self.each(
            self.channels,
            lambda resolution: Conv(self.channels[resolution], spec.channels, 1, activation=False),
        )

    def draw(self, x: Tensor, previous: Tensor | None, dtype: torch.dtype) -> Tensor:
        """The stage's image, from the features of its resolution and of the one before."""
        newest = self.active_resolutions[-1]
        image = self.torgb[f"b{newest}"](x).to(dtype)
        if previous is not None and (alpha := self.fade(image)) is not None:
            coarse = self.torgb[f"b{newest // 2}"](previous).to(dtype)
            image = F.interpolate(coarse, scale_factor=2).lerp(image, alpha)
        if self.training or newest == self.spec.resolution:
            return image
        return F.interpolate(image, scale_factor=self.spec.resolution // newest)


class Epilogue(nn.Module):
    """From the lowest resolution to a vector of features, and on through `out` to the outputs."""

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
    """Can take an image at any resolution. Each `block(in_channels, out_channels)` halves it."""

    def __init__(
        self,
        spec: ImageSpec,
        block: Callable[[int, int], nn.Module],
        outputs: int,
        channel_base: int,
        channel_max: int,
        channel_min: int,
        half_resolutions: int,
        group_size: int,
        freeze_layers: int,
    ) -> None:
        super().__init__(spec, channel_base, channel_max, channel_min, half_resolutions)
        channels = self.channels
        lowest, *higher = channels
        self.group_size = group_size
        self.fromrgb = self.each(channels, lambda resolution: Conv(spec.channels, channels[resolution], 1))
        self.blocks = self.each(
            reversed(higher), lambda resolution: block(channels[resolution], channels[resolution // 2])
        )
        features = min(max(2 * channel_base // lowest, channel_min), channel_max)  # one more block's width
        self.epilogue = Epilogue(channels[lowest], spec.size_at(lowest), features, outputs, group_size)
        self._freeze(freeze_layers)

    def _freeze(self, count: int) -> None:
        """Counts along the path of a full-size image."""
        path = [self.fromrgb[f"b{self.spec.resolution}"], *self.blocks.modules()]
        layers = [layer for layer in path if isinstance(layer, Conv)]
        if count > len(layers):
            raise UserError(f"discriminator.freeze_layers is {count}, but only {len(layers)} can be frozen.")
        for layer in layers[:count]:
            layer.requires_grad_(False)

    def halve(self, x: Tensor, resolution: int) -> Tensor:
        return self.blocks[f"b{resolution}"](x)

    @abstractmethod
    def read(self, outputs: Tensor, labels: Tensor, features: Tensor) -> Judgement:
        """What the last layer's outputs mean."""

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
