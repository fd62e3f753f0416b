"""Progressive GAN's generator (Karras et al., 2018, table 2)."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Generator, ImageSpec
from sgan_lightning.nn import activate, normalize
from sgan_plugins.architectures.pggan.growing import FadingShortcuts, GrowingGenerator
from sgan_plugins.architectures.pggan.layers import Conv
from sgan_plugins.architectures.stylegan2.settings import Level


class Stem(nn.Module):
    """Turns a latent into the first features. Its dense layer has one bias for each channel."""

    def __init__(self, features: int, channels: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.shape = (channels, *size)
        self.weight = nn.Parameter(torch.randn(math.prod(self.shape), features))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.gain = math.sqrt(2 / (features * math.prod(size)))  # as if it were the paper's 4×4 convolution
        self.conv = Conv(channels, channels, 3)

    def forward(self, z: Tensor) -> Tensor:
        x = F.linear(normalize(z) * self.gain, self.weight).unflatten(1, self.shape)
        x = activate(x.contiguous(memory_format=torch.channels_last) + self.bias[:, None, None])
        return normalize(self.conv(normalize(x)))


class Block(nn.Module):
    """Doubles the resolution, with pixel norm after each activation (section 4.2)."""

    def __init__(self, level: Level, residual: bool) -> None:
        super().__init__()
        below, channels = level.below, level.channels
        self.conv0 = Conv(below, channels, 3, up=2)
        self.conv1 = Conv(channels, channels, 3)
        self.skip = Conv(below, channels, 1, activation=False, bias=False, up=2) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        return normalize(self.conv1(normalize(self.conv0(x))))


class ProgressiveGenerator(GrowingGenerator, FadingShortcuts, Generator):
    """Progressive GAN's generator: the latent and the label enter once, at the lowest resolution."""

    replayable = True

    def __init__(self, spec: ImageSpec, *, z_dim: PositiveInt = 512, **settings: Any) -> None:
        super().__init__(spec, **settings)
        lowest, *higher = self.levels
        self.z_dim = z_dim
        self.stem = Stem(z_dim + spec.num_classes, lowest.channels, lowest.size)
        self.blocks = self.each(higher, lambda level: Block(level, self.residual))

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        previous, x = None, self.stem(torch.cat([z, labels], 1))
        for resolution in self.active_resolutions[1:]:
            previous = self.cast(x, resolution, z)
            x = self.run_block(previous, resolution)
        return self.draw(x, previous, z.dtype)
