"""Progressive GAN's generator (Karras et al., 2018, table 2)."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Generator, ImageSpec, Scheduled
from sgan_lightning.nn import activate, normalize
from sgan_plugins.architectures.pggan.growing import GrowingGenerator
from sgan_plugins.architectures.pggan.layers import Conv, ResidualFade, Shortcut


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

    def __init__(self, in_channels: int, out_channels: int, *, residual: bool) -> None:
        super().__init__()
        self.conv0 = Conv(in_channels, out_channels, 3, up=2)
        self.conv1 = Conv(out_channels, out_channels, 3)
        self.skip = Shortcut(in_channels, out_channels, up=2) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        return normalize(self.conv1(normalize(self.conv0(x))))


class ProgressiveGenerator(GrowingGenerator, Generator):
    """Progressive GAN's generator: the latent and the label enter once, at the lowest resolution.

    Args:
        residual: Give each block a shortcut.
        residual_start_kimg: How many kimg after a block is added its shortcut begins to fade in.
        residual_fade_kimg: How many kimg a shortcut takes to fade in.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        z_dim: PositiveInt = 512,
        residual: bool = False,
        residual_start_kimg: Scheduled = 0,
        residual_fade_kimg: Scheduled = 0,
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        channels = self.channels
        lowest, *higher = channels
        self.z_dim = z_dim
        self.residual_fade = ResidualFade(residual_start_kimg, residual_fade_kimg)
        self.stem = Stem(z_dim + spec.num_classes, channels[lowest], spec.size_at(lowest))
        self.blocks = self.each(
            higher,
            lambda resolution: Block(channels[resolution // 2], channels[resolution], residual=residual),
        )

    @property
    def is_growing(self) -> bool:
        return super().is_growing or self.residual_fade.weight(self.spec.resolution, self.stage) < 1

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        previous, x = None, self.stem(torch.cat([z, labels], 1))
        for resolution in self.active_resolutions[1:]:
            block = self.blocks[f"b{resolution}"]
            previous = self.cast(x, resolution, z)
            x = block(previous)
            if isinstance(block.skip, Shortcut):
                x = block.skip.join(previous, x, self, partial(self.residual_fade.weight, resolution))
        return self.draw(x, previous, z.dtype)
