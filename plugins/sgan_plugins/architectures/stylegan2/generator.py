"""StyleGAN2's generator (Karras et al., 2020, figures 2 and 7)."""

import math
from collections.abc import Sequence
from typing import Literal, cast

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, Noise, Share
from sgan_lightning.nn import Conv, upsample, working_dtype
from sgan_plugins.architectures.mapping import MappedGenerator, Mapping
from sgan_plugins.architectures.stylegan2.layers import StyledConv, ToRGB
from sgan_plugins.architectures.stylegan2.settings import Architecture, ChannelBase, Level, plan_levels
from sgan_plugins.architectures.stylegan3.fourier import FourierInput
from sgan_plugins.architectures.stylegan3.schedule import Band


class FixedFourierInput(FourierInput):
    """The StyleGAN3 paper's baseline: waves up to what the first grid can hold, which w does not move."""

    def __init__(self, channels: int, size: tuple[int, int]) -> None:
        height, width = size
        if height != width:
            raise UserError("A Fourier input needs square images. Set generator.input=constant.")
        super().__init__(1, Band(width / 2, width / 2, width, width, channels))
        del self.affine

    def pose(self, w: Tensor) -> Tensor:
        return torch.eye(2, 3, dtype=w.dtype, device=w.device)[None]


class Block(nn.Module):
    """One resolution. The first, with no input channels, starts from a learned constant or from waves."""

    def __init__(
        self, level: Level, w_dim: int, architecture: Architecture, *, clamp: float | None, fourier: bool
    ) -> None:
        super().__init__()
        below, channels, size = level.below, level.channels, level.size
        self.input = FixedFourierInput(channels, size) if fourier and not below else None
        self.const = None if below or fourier else nn.Parameter(torch.randn(channels, *size))
        self.skip = self.torgb = None
        gain = math.sqrt(0.5) if architecture == "residual" and below else 1
        if below:
            self.conv0 = StyledConv(below, channels, w_dim, size, up=2, clamp=clamp)
            if architecture == "residual":
                self.skip = Conv(below, channels, 1, activation=False, bias=False, up=2, gain=gain)
        self.conv1 = StyledConv(channels, channels, w_dim, size, gain=gain, clamp=clamp)
        if architecture == "skip" or level.is_highest:
            self.torgb = ToRGB(channels, level.spec.channels, w_dim, clamp=clamp)
        self.may_use_half = level.half

    def forward(self, x: Tensor | None, ws: Sequence[Tensor], noise: Noise) -> Tensor:
        """Run the block. `ws` holds the styles of conv0 and conv1."""
        if x is None:
            x = cast(Tensor, self.const)[None] if self.input is None else self.input(ws[-1])
            x = x.contiguous(memory_format=torch.channels_last)
            return self.conv1(x.expand(ws[-1].shape[0], -1, -1, -1), ws[-1], noise)
        x = x.to(working_dtype(self.conv1.weight, self.may_use_half))
        y = self.conv1(self.conv0(x, ws[0], noise), ws[1], noise)
        return y if self.skip is None else y + self.skip(x)


class StyleGAN2Generator(MappedGenerator):
    """StyleGAN2's generator: a mapping network and demodulated convolutions with noise.

    Args:
        architecture: Sum an image from each resolution (skip), use residual blocks, or neither (plain).
        input: Start from a learned constant, or from Fourier features, which can be shifted and rotated.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        z_dim: PositiveInt = 512,
        w_dim: PositiveInt = 512,
        mapping_layers: PositiveInt = 8,
        mapping_lr_multiplier: PositiveFloat = 0.01,
        channel_base: ChannelBase = 32768,
        channel_max: PositiveInt = 512,
        channel_min: PositiveInt = 1,
        first_resolution: PositiveInt | None = None,
        architecture: Architecture = "skip",
        input: Literal["constant", "fourier"] = "constant",
        conv_clamp: PositiveFloat | None = 256,
        half_resolutions: NonNegativeInt = 4,
        w_avg_beta: Share = 0.995,
    ) -> None:
        super().__init__(spec)
        levels = plan_levels(spec, channel_base, channel_max, channel_min, half_resolutions, first_resolution)
        self.z_dim, self.w_dim, self.num_ws = z_dim, w_dim, 2 * len(levels)
        self.mapping = Mapping(
            z_dim, spec.num_classes, w_dim, mapping_layers, mapping_lr_multiplier, w_avg_beta
        )
        self.synthesis = nn.ModuleDict()
        for level in levels:
            block = Block(level, w_dim, architecture, clamp=conv_clamp, fourier=input == "fourier")
            self.synthesis[f"b{level.resolution}"] = block

    @property
    def input_transform(self) -> Tensor | None:
        waves = cast(Block, next(iter(self.synthesis.values()))).input
        return None if waves is None else waves.transform

    @property
    def noise_rows(self) -> dict[str, int]:
        names = [name for name, _ in self.named_buffers() if name.endswith("noise_const")]
        return {name: row for row, name in enumerate(names)}

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        rows = ws.unbind(1)
        x = image = None
        for level, block in enumerate(self.synthesis.values()):
            assert isinstance(block, Block)
            x = block(x, rows[max(2 * level - 1, 0) : 2 * level + 1], noise)
            if block.torgb is not None:
                # ToRGB shares its row with the next block's first convolution.
                drawn = block.torgb(x, rows[2 * level + 1])
                image = drawn if image is None else upsample(image, block.conv1.f) + drawn
        assert image is not None
        return image
