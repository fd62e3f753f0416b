"""R3GAN's layers. They have no normalisation and no equalised learning rate; initial scales do that work."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.nn import conv2d, working_dtype

SLOPE = 0.2


@dataclass(frozen=True)
class Level:
    """The residual blocks of one resolution."""

    width: int
    inner_width: int
    group_width: int
    blocks: int
    half: bool

    def __post_init__(self) -> None:
        if self.inner_width % self.group_width:
            raise UserError(
                f"R3GAN's blocks of width {self.width} expand to {self.inner_width} channels, which do not "
                f"split into groups of {self.group_width}. Change group_width or the widths."
            )


def initial_weight(*shape: int, gain: float = 1) -> nn.Parameter:
    """Draw a normal weight [out, in, ...] with the deviation gain / √fan_in."""
    weight = torch.randn(shape) * (gain / math.sqrt(math.prod(shape[1:])))
    return nn.Parameter(weight.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else weight)


class Linear(nn.Module):
    def __init__(self, in_features: int, out_features: int, *, gain: float = 1) -> None:
        super().__init__()
        self.weight = initial_weight(out_features, in_features, gain=gain)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight)


class Conv(nn.Module):
    """A size-keeping convolution; with `activation`, a bias and a leaky ReLU follow."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        *,
        groups: int = 1,
        gain: float = 1,
        activation: bool = False,
    ) -> None:
        super().__init__()
        self.weight = initial_weight(out_channels, in_channels // groups, kernel, kernel, gain=gain)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if activation else None
        self.padding, self.groups = kernel // 2, groups

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        x = conv2d(x, self.weight.to(x.dtype), bias, padding=self.padding, groups=self.groups)
        return x if bias is None else F.leaky_relu_(x, SLOPE)


class ResidualBlock(nn.Module):
    """An inverted bottleneck, one of `depth`. Fix-up (Zhang et al., 2019) starts it as the identity."""

    def __init__(self, level: Level, depth: int) -> None:
        super().__init__()
        inner, gain = level.inner_width, math.sqrt(2 / (1 + SLOPE**2)) * depth**-0.25
        self.expand = Conv(level.width, inner, gain=gain, activation=True)
        self.spatial = Conv(inner, inner, 3, groups=inner // level.group_width, gain=gain, activation=True)
        self.project = Conv(inner, level.width, gain=0)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(self.spatial(self.expand(x)))


class Blocks(nn.Sequential):
    """One level's blocks, in that level's precision."""

    def __init__(self, level: Level, depth: int) -> None:
        super().__init__(*(ResidualBlock(level, depth) for _ in range(level.blocks)))
        self.may_use_half = level.half

    def forward(self, x: Tensor) -> Tensor:
        weight = next(self.parameters())
        # Nothing here clamps, so float16's range is not safe: a GPU without bfloat16 stays in float32.
        x = x.to(working_dtype(weight, self.may_use_half, float16=False))
        return super().forward(x.contiguous(memory_format=torch.channels_last))


def change_width(before: int, after: int) -> nn.Module:
    return nn.Identity() if before == after else Conv(before, after)
