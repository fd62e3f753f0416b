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
    freeze_first,
    is_half,
    widths,
)


class Block(nn.Module):
    """Halves the resolution. Layers are declared in the order in which FreezeD counts them."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        image_channels: int,
        residual: bool,
        clamp: float | None,
        half: bool,
    ) -> None:
        super().__init__()
        gain = math.sqrt(0.5) if residual else 1
        self.fromrgb = Conv(image_channels, in_channels, 1, clamp=clamp) if image_channels else None
        self.conv0 = Conv(in_channels, in_channels, 3, clamp=clamp)
        self.conv1 = Conv(in_channels, out_channels, 3, down=2, gain=gain, clamp=clamp)
        self.skip = None
        if residual:
            self.skip = Conv(in_channels, out_channels, 1, activation=False, bias=False, down=2, gain=gain)
        self.may_use_half = half

    def forward(self, x: Tensor | None, image: Tensor) -> Tensor:
        x = _enter(x, image, self.fromrgb, working_dtype(self.conv0.weight, self.may_use_half))
        y = self.conv1(self.conv0(x))
        return y if self.skip is None else self.skip(x).add_(y)


class Epilogue(nn.Module):
    """Turns the lowest resolution into a vector of features."""

    def __init__(
        self,
        channels: int,
        size: tuple[int, int],
        outputs: int,
        *,
        image_channels: int,
        group_size: int | None,
        stddev_features: int,
        clamp: float | None,
    ) -> None:
        super().__init__()
        self.fromrgb = Conv(image_channels, channels, 1) if image_channels else None
        self.conv = Conv(channels + stddev_features, channels, 3, clamp=clamp)
        self.fc = Dense(channels * size[0] * size[1], channels, activation=True)
        self.out = Dense(channels, outputs)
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
        channels = widths(spec, channel_base, channel_max, channel_min, first_resolution)
        lowest, *higher = channels
        if stddev_features and channels[lowest] % stddev_features:
            raise UserError(f"discriminator.stddev_features must divide its {channels[lowest]} channels.")
        self.group_size = (group_size or 1) if stddev_features else 1
        self.judges_together = group_size is not None or not stddev_features
        self.skips = architecture == "skip"
        self.register_buffer("f", lowpass(), persistent=False)

        def image_channels(resolution: int) -> int:
            return spec.channels if self.skips or resolution == spec.resolution else 0

        self.block_names = [f"b{resolution}" for resolution in reversed(channels)]
        for resolution in reversed(higher):
            block = Block(
                channels[resolution],
                channels[resolution // 2],
                image_channels=image_channels(resolution),
                residual=architecture == "residual",
                clamp=conv_clamp,
                half=is_half(spec, resolution, half_resolutions, first_resolution),
            )
            self.add_module(f"b{resolution}", block)
        freeze_first(freeze_layers, self.modules())
        epilogue = Epilogue(
            channels[lowest],
            spec.size_at(lowest),
            channels[lowest] if spec.classes else 1,
            image_channels=image_channels(lowest),
            group_size=group_size,
            stddev_features=stddev_features,
            clamp=conv_clamp,
        )
        self.add_module(f"b{lowest}", epilogue)
        self.mapping = None
        if spec.classes:
            self.mapping = Mapping(
                0,
                spec.num_classes,
                channels[lowest],
                layers=mapping_layers,
                lr_multiplier=mapping_lr_multiplier,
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
