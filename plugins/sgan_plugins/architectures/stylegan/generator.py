"""StyleGAN's generator (Karras et al., 2019, figure 1b)."""

import math
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import ImageSpec, Noise, Share
from sgan_lightning.nn import activate, blur, conv_resample, lowpass, normalize
from sgan_lightning.nn.layers import conv_weight
from sgan_plugins.architectures.mapping import MappedGenerator
from sgan_plugins.architectures.pggan.growing import GrowingGenerator
from sgan_plugins.architectures.pggan.layers import BLUR, Dense
from sgan_plugins.architectures.stylegan2.settings import Level


def adain(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Give each map of x [N, C, H, W] the deviation `scale` and the mean `shift`, both [N, C] (eq. 1)."""
    x = x - x.mean((2, 3), keepdim=True)
    gain = scale * (x.square().mean((2, 3)) + 1e-8).rsqrt()
    return (x * gain.to(x.dtype)[:, :, None, None]).add_(shift.to(x.dtype)[:, :, None, None])


class StyledLayer(nn.Module):
    """What follows every convolution, and the constant: noise, bias, activation and AdaIN."""

    noise_const: Tensor

    def __init__(self, channels: int, w_dim: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.noise_strength = nn.Parameter(torch.zeros(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.affine = Dense(w_dim, 2 * channels, activation=False)
        self.register_buffer("noise_const", torch.randn(size))

    def style(self, x: Tensor, w: Tensor, noise: Noise) -> Tensor:
        x = x + self.bias.to(x.dtype)[:, None, None]
        if noise != "none":
            field = self.noise_const
            if noise == "random":
                field = torch.randn(x.shape[0], 1, *field.shape, device=field.device, dtype=field.dtype)
            x = x.addcmul_(field.to(x.dtype), self.noise_strength.to(x.dtype)[:, None, None])
        scale, shift = self.affine(w).chunk(2, 1)
        return adain(activate(x), 1 + scale, shift)


class StyledConstant(StyledLayer):
    """The learned tensor that synthesis starts from."""

    def __init__(self, channels: int, w_dim: int, size: tuple[int, int]) -> None:
        super().__init__(channels, w_dim, size)
        self.const = nn.Parameter(torch.ones(channels, *size))

    def forward(self, x: None, w: Tensor, noise: Noise) -> Tensor:
        batch = self.const.expand(w.shape[0], -1, -1, -1)
        return self.style(batch.contiguous(memory_format=torch.channels_last), w, noise)


class StyledConv(StyledLayer):
    """A 3×3 convolution to `size`. Going up it doubles the image, applies the flipped kernel and blurs."""

    box: Tensor
    f: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, w_dim: int, size: tuple[int, int], *, up: int = 1
    ) -> None:
        super().__init__(out_channels, w_dim, size)
        self.weight = conv_weight(out_channels, in_channels, 3)
        self.register_buffer("box", lowpass((1, 1)), persistent=False)
        self.register_buffer("f", lowpass(BLUR), persistent=False)
        self.gain, self.up = math.sqrt(2 / (9 * in_channels)), up

    def forward(self, x: Tensor, w: Tensor, noise: Noise) -> Tensor:
        x = conv_resample(x, (self.weight * self.gain).to(x.dtype), f=self.box, up=self.up)
        return self.style(blur(x, self.f) if self.up > 1 else x, w, noise)


class Mapping(nn.Module):
    """Maps z to w. A label's embedding, as wide as z, joins it before one common normalisation."""

    w_avg: Tensor

    def __init__(
        self, z_dim: int, num_classes: int, w_dim: int, layers: int, lr_multiplier: float, w_avg_beta: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(num_classes, z_dim)) if num_classes else None
        inputs = [2 * z_dim if num_classes else z_dim] + [w_dim] * (layers - 1)
        self.layers = nn.Sequential(*(Dense(width, w_dim, lr_multiplier=lr_multiplier) for width in inputs))
        self.w_avg_beta = w_avg_beta
        self.register_buffer("w_avg", torch.zeros(w_dim))

    def forward(self, z: Tensor, labels: Tensor, track: bool = False) -> Tensor:
        if self.embedding is not None:
            z = torch.cat([z, labels @ self.embedding], 1)
        w = self.layers(normalize(z))
        if track:
            self.w_avg.lerp_(w.detach().mean(0), 1 - self.w_avg_beta)
        return w


class Block(nn.Module):
    """One resolution and its two styles. The first, with no input channels, starts from the constant."""

    def __init__(self, level: Level, w_dim: int) -> None:
        super().__init__()
        below, channels, size = level.below, level.channels, level.size
        if below:
            self.conv0: StyledLayer = StyledConv(below, channels, w_dim, size, up=2)
        else:
            self.conv0 = StyledConstant(channels, w_dim, size)
        self.conv1 = StyledConv(channels, channels, w_dim, size)

    def forward(self, x: Tensor | None, w0: Tensor, w1: Tensor, noise: Noise) -> Tensor:
        return self.conv1(self.conv0(x, w0, noise), w1, noise)


class StyleGANGenerator(GrowingGenerator, MappedGenerator):
    """StyleGAN's generator: a mapping network, a learned constant, and noise and AdaIN in every layer."""

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        z_dim: PositiveInt = 512,
        w_dim: PositiveInt = 512,
        mapping_layers: PositiveInt = 8,
        mapping_lr_multiplier: PositiveFloat = 0.01,
        w_avg_beta: Share = 0.995,
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        self.z_dim, self.w_dim, self.num_ws = z_dim, w_dim, 2 * len(self.levels)
        self.mapping = Mapping(
            z_dim, spec.num_classes, w_dim, mapping_layers, mapping_lr_multiplier, w_avg_beta
        )
        self.synthesis = self.each(self.levels, lambda level: Block(level, w_dim))

    @property
    def active_ws(self) -> int:
        return 2 * len(self.active_resolutions)

    @property
    def noise_rows(self) -> dict[str, int]:
        names = [name for name, _ in self.named_buffers() if name.endswith("noise_const")]
        return {name: row for row, name in enumerate(names[: self.active_ws])}

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        rows = ws.unbind(1)
        previous = x = None
        for level, resolution in enumerate(self.active_resolutions):
            previous = None if x is None else self.cast(x, resolution, ws)
            x = self.synthesis[f"b{resolution}"](previous, rows[2 * level], rows[2 * level + 1], noise)
        assert x is not None
        return self.draw(x, previous, ws.dtype)
