"""StyleGAN's generator (Karras et al., 2019, figure 1b)."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import ImageSpec, Noise, StyleGenerator
from sgan_lightning.nn import normalize
from sgan_plugins.architectures.pggan.growing import GrowingGenerator
from sgan_plugins.architectures.pggan.layers import Dense
from sgan_plugins.architectures.stylegan.layers import StyledConstant, StyledConv


class Mapping(nn.Module):
    """z to w. A label's embedding, as wide as z, joins it before one common normalisation."""

    w_avg: Tensor

    def __init__(
        self, z_dim: int, num_classes: int, w_dim: int, *, layers: int, lr_multiplier: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(num_classes, z_dim)) if num_classes else None
        inputs = [2 * z_dim if num_classes else z_dim] + [w_dim] * (layers - 1)
        self.layers = nn.Sequential(*(Dense(width, w_dim, lr_multiplier=lr_multiplier) for width in inputs))
        self.register_buffer("w_avg", torch.zeros(w_dim))

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        if self.embedding is not None:
            z = torch.cat([z, labels @ self.embedding], 1)
        return self.layers(normalize(z))


class Block(nn.Module):
    """One resolution and its two styles. The first, with no input channels, starts from the constant."""

    def __init__(self, in_channels: int, out_channels: int, w_dim: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.conv0 = (
            StyledConv(in_channels, out_channels, w_dim, size, up=2)
            if in_channels
            else StyledConstant(out_channels, w_dim, size)
        )
        self.conv1 = StyledConv(out_channels, out_channels, w_dim, size)

    def forward(self, x: Tensor | None, w0: Tensor, w1: Tensor, noise: Noise) -> Tensor:
        return self.conv1(self.conv0(x, w0, noise), w1, noise)


class StyleGANGenerator(GrowingGenerator, StyleGenerator):
    """StyleGAN's generator: a mapping network, a learned constant, and noise and AdaIN in every layer.

    Args:
        z_dim: Features of the latent z.
        w_dim: Features of the intermediate latent w.
        mapping_layers: Depth of the mapping network.
        mapping_lr_multiplier: How much more slowly the mapping network learns.
        channel_base: A block at resolution r has channel_base / r channels.
        channel_max: The most channels in a block.
        channel_min: The fewest.
        w_avg_beta: Decay per step of the running centre of W.
        half_resolutions: How many of a stage's highest resolutions use bfloat16 on a GPU that has it.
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
        channel_base: PositiveInt = 16384,
        channel_max: PositiveInt = 512,
        channel_min: PositiveInt = 1,
        w_avg_beta: Annotated[float, Field(ge=0, le=1)] = 0.995,
        half_resolutions: NonNegativeInt = 4,
    ) -> None:
        super().__init__(spec, channel_base, channel_max, channel_min, half_resolutions)
        channels = self.channels
        self.z_dim, self.w_dim, self.num_ws, self.w_avg_beta = z_dim, w_dim, 2 * len(channels), w_avg_beta
        self.mapping = Mapping(
            z_dim, spec.num_classes, w_dim, layers=mapping_layers, lr_multiplier=mapping_lr_multiplier
        )
        self.synthesis = self.each(
            channels,
            lambda resolution: Block(
                channels.get(resolution // 2, 0), channels[resolution], w_dim, spec.size_at(resolution)
            ),
        )

    @property
    def active_ws(self) -> int:
        return 2 * len(self.active_resolutions)

    @property
    def noise_rows(self) -> dict[str, int]:
        names = [name for name, _ in self.named_buffers() if name.endswith("noise_const")]
        return {name: row for row, name in enumerate(names[: self.active_ws])}

    def map(self, z: Tensor, labels: Tensor, *, track: bool = False) -> Tensor:
        w = self.mapping(z, labels)
        if track:
            self.mapping.w_avg.lerp_(w.detach().mean(0), 1 - self.w_avg_beta)
        return w

    def w_centre(self, labels: Tensor) -> Tensor:
        return self.mapping.w_avg

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        rows = ws.unbind(1)
        previous = x = None
        for level, resolution in enumerate(self.active_resolutions):
            previous = None if x is None else self.cast(x, resolution, ws)
            x = self.synthesis[f"b{resolution}"](previous, rows[2 * level], rows[2 * level + 1], noise)
        assert x is not None
        return self.draw(x, previous, ws.dtype)
