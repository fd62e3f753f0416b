"""StyleGAN2's discriminator (Karras et al., 2020, figure 7), which StyleGAN3 keeps."""

import math

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Discriminator, ImageSpec, Judgement
from sgan_lightning.nn import Conv, Dense, downsample, lowpass, minibatch_stddev, working_dtype
from sgan_plugins.architectures.mapping import Mapping
from sgan_plugins.architectures.stylegan2.settings import (
    Architecture,
    ChannelBase,
    Level,
    freeze_first,
    plan_levels,
)


class Block(nn.Module):
    """Halves the resolution. Layers are declared in the order in which FreezeD counts them."""

    def __init__(self, level: Level, architecture: Architecture, clamp: float | None) -> None:
        super().__init__()
        channels, below = level.channels, level.below
        gain = math.sqrt(0.5) if architecture == "residual" else 1
        sees_image = architecture == "skip" or level.is_highest
        self.fromrgb = Conv(level.spec.channels, channels, 1, clamp=clamp) if sees_image else None
        self.conv0 = Conv(channels, channels, 3, clamp=clamp)
        self.conv1 = Conv(channels, below, 3, down=2, gain=gain, clamp=clamp)
        self.skip = None
        if architecture == "residual":
            self.skip = Conv(channels, below, 1, activation=False, bias=False, down=2, gain=gain)
        self.may_use_half = level.half

    def forward(self, x: Tensor | None, image: Tensor) -> Tensor:
        x = _enter(x, image, self.fromrgb, working_dtype(self.conv0.weight, self.may_use_half))
        y = self.conv1(self.conv0(x))
        return y if self.skip is None else self.skip(x).add_(y)


class Epilogue(nn.Module):
    """Turns the lowest resolution into a vector of features."""

    def __init__(
        self, level: Level, skips: bool, clamp: float | None, group_size: int | None, stddev_features: int
    ) -> None:
        super().__init__()
        channels = level.channels
        self.fromrgb = Conv(level.spec.channels, channels, 1) if skips or level.is_highest else None
        self.conv = Conv(channels + stddev_features, channels, 3, clamp=clamp)
        self.fc = Dense(channels * math.prod(level.size), channels, activation=True)
        self.out = Dense(channels, channels if level.spec.classes else 1)
        self.group_size, self.stddev_features = group_size, stddev_features

    def forward(self, x: Tensor | None, image: Tensor) -> Tensor:
        x = _enter(x, image, self.fromrgb, self.conv.weight.dtype)
        if self.stddev_features:
            x = minibatch_stddev(x, self.group_size, self.stddev_features)
        return self.fc(self.conv(x).flatten(1))


def _enter(x: Tensor | None, image: Tensor, fromrgb: Conv | None, dtype: torch.dtype) -> Tensor:
    """Return a block's input: the features so far, the image, or their sum."""
    if fromrgb is None:
        assert x is not None
        return x.to(dtype)
    seen = fromrgb(image.to(dtype)).contiguous(memory_format=torch.channels_last)
    return seen if x is None else seen + x.to(dtype)


class StyleGAN2Discriminator(Discriminator):
    """StyleGAN2's discriminator, conditioned by projection (Miyato and Koyama, 2018).

    Args:
        architecture: Use residual blocks, feed the image to every resolution (skip), or do neither (plain).
        group_size: How many images the minibatch standard deviation is taken over; null takes them all.
        stddev_features: How many channels the minibatch standard deviation adds; 0 removes it.
        mapping_layers: How many layers the network that embeds labels has.
        mapping_lr_multiplier: The network that embeds labels learns at this multiple of the learning rate.
    """

    f: Tensor
    judges_together = True
    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        channel_base: ChannelBase = 32768,
        channel_max: PositiveInt = 512,
        channel_min: PositiveInt = 1,
        first_resolution: PositiveInt | None = None,
        architecture: Architecture = "residual",
        group_size: PositiveInt | None = 4,
        stddev_features: NonNegativeInt = 1,
        mapping_layers: NonNegativeInt = 8,
        mapping_lr_multiplier: PositiveFloat = 0.01,
        conv_clamp: PositiveFloat | None = 256,
        half_resolutions: NonNegativeInt = 4,
        freeze_layers: NonNegativeInt = 0,
    ) -> None:
        super().__init__(spec)
        levels = plan_levels(spec, channel_base, channel_max, channel_min, half_resolutions, first_resolution)
        lowest, *higher = levels
        if stddev_features and lowest.channels % stddev_features:
            raise UserError(f"discriminator.stddev_features must divide its {lowest.channels} channels.")
        self.group_size = (group_size or 1) if stddev_features else 1
        self.judges_together = group_size is not None or not stddev_features
        self.skips = architecture == "skip"
        self.register_buffer("f", lowpass(), persistent=False)

        self.block_names = [f"b{level.resolution}" for level in reversed(levels)]
        for level in reversed(higher):
            self.add_module(f"b{level.resolution}", Block(level, architecture, conv_clamp))
        freeze_first(freeze_layers, self.modules())
        epilogue = Epilogue(lowest, self.skips, conv_clamp, group_size, stddev_features)
        self.add_module(f"b{lowest.resolution}", epilogue)
        self.mapping = None
        if spec.classes:
            self.mapping = Mapping(
                0, spec.num_classes, lowest.channels, mapping_layers, mapping_lr_multiplier
            )

    def forward(self, images: Tensor, labels: Tensor) -> Judgement:
        x = None
        images = images.contiguous(memory_format=torch.channels_last)
        *blocks, epilogue = (getattr(self, name) for name in self.block_names)
        for block in blocks:
            x = block(x, images)
            if self.skips:
                images = downsample(images, self.f)
        features = epilogue(x, images)
        logits = epilogue.out(features)
        if self.mapping is not None:
            logits = (logits * self.mapping(None, labels)).sum(1, keepdim=True) / math.sqrt(logits.shape[1])
        return Judgement({"image": logits}, features=features)
