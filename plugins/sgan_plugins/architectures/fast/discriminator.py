"""A discriminator with one convolution for each resolution."""

import math

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Discriminator, ImageSpec, Judgement
from sgan_lightning.nn import Conv, Dense, activate, conv2d, lowpass, minibatch_stddev, working_dtype
from sgan_plugins.architectures.fast.generator import ChannelBase, ChannelMax
from sgan_plugins.architectures.stylegan2.settings import plan_levels


class Stem(Conv):
    """Halves the image at once, and unfiltered, so that the finest patterns stay visible."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 4)

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        weight, bias = self.weight * self.weight_gain, self.bias * self.bias_gain
        x = conv2d(x, weight.to(x.dtype), bias.to(x.dtype), stride=2, padding=1)
        return activate(x.contiguous(memory_format=torch.channels_last))


class FastDiscriminator(Discriminator):
    """Strided convolutions with no layer at full size, conditioned by projection (Miyato and Koyama, 2018).

    Args:
        taps: The weights of the filter that smooths the features before each halving.
        group_size: How many images the minibatch standard deviation is taken over.
    """

    judges_together = True
    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        channel_base: ChannelBase = 4096,
        channel_max: ChannelMax = 512,
        channel_min: PositiveInt = 1,
        taps: tuple[PositiveInt, ...] = (1, 1),
        group_size: PositiveInt = 4,
        half_resolutions: NonNegativeInt = 4,
    ) -> None:
        super().__init__(spec)
        self.group_size = group_size
        lowest, *higher = plan_levels(spec, channel_base, channel_max, channel_min, half_resolutions)
        self.levels, self.layers = higher[::-1], nn.ModuleDict()
        for level in self.levels:
            if level.is_highest:
                layer: Conv = Stem(spec.channels, level.below)
            else:
                layer = Conv(level.channels, level.below, 3, down=2)
                layer.f = lowpass(taps)
            self.layers[f"b{level.resolution}"] = layer
        features = lowest.channels
        channels = features if higher else spec.channels  # the smallest images pass no layer
        self.fc = Dense((channels + 1) * math.prod(lowest.size), features, activation=True)
        self.out = Dense(features, 1)
        self.embed = Dense(spec.num_classes, features) if spec.classes else None

    def forward(self, images: Tensor, labels: Tensor) -> Judgement:
        x = images.contiguous(memory_format=torch.channels_last)
        for layer, level in zip(self.layers.values(), self.levels, strict=True):
            x = layer(x.to(working_dtype(self.fc.weight, level.half)))
        x = minibatch_stddev(x.to(self.fc.weight.dtype), self.group_size)
        features = self.fc(x.permute(0, 2, 3, 1).flatten(1))
        logits = self.out(features)
        if self.embed is not None:
            logits = logits + (features * self.embed(labels)).sum(1, keepdim=True) / features.shape[1] ** 0.5
        return Judgement({"image": logits}, features=features)
