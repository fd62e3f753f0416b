"""StyleGAN2's generator (Karras et al., 2020, figures 2 and 7)."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, cast

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, Noise
from sgan_lightning.nn import Conv, upsample, working_dtype
from sgan_plugins.architectures.mapping import MappedGenerator
from sgan_plugins.architectures.stylegan2.layers import StyledConv, ToRGB
from sgan_plugins.architectures.stylegan2.settings import Architecture, ChannelBase, is_half, widths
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
        self,
        in_channels: int,
        out_channels: int,
        w_dim: int,
        size: tuple[int, int],
        *,
        image_channels: int,
        residual: bool,
        clamp: float | None,
        half: bool,
        fourier: bool,
    ) -> None:
        super().__init__()
        self.input = FixedFourierInput(out_channels, size) if fourier and not in_channels else None
        self.const = None if in_channels or fourier else nn.Parameter(torch.randn(out_channels, *size))
        self.skip = None
        gain = math.sqrt(0.5) if residual and in_channels else 1
        if in_channels:
            self.conv0 = StyledConv(in_channels, out_channels, w_dim, size, up=2, clamp=clamp)
            if residual:
                self.skip = Conv(in_channels, out_channels, 1, activation=False, bias=False, up=2, gain=gain)
        self.conv1 = StyledConv(out_channels, out_channels, w_dim, size, gain=gain, clamp=clamp)
        self.torgb = ToRGB(out_channels, image_channels, w_dim, clamp=clamp) if image_channels else None
        self.may_use_half = half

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
        w_avg_beta: Annotated[float, Field(ge=0, le=1)] = 0.995,
    ) -> None:
        super().__init__(spec, z_dim, w_dim, mapping_layers, mapping_lr_multiplier, w_avg_beta)
        self.synthesis = nn.ModuleDict()
        channels = widths(spec, channel_base, channel_max, channel_min, first_resolution)
        for resolution in channels:
            draws = architecture == "skip" or resolution == spec.resolution
            self.synthesis[f"b{resolution}"] = Block(
                channels.get(resolution // 2, 0),
                channels[resolution],
                w_dim,
                spec.size_at(resolution),
                image_channels=spec.channels if draws else 0,
                residual=architecture == "residual",
                clamp=conv_clamp,
                half=is_half(spec, resolution, half_resolutions, first_resolution),
                fourier=input == "fourier",
            )
        self.num_ws = 2 * len(channels)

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
