"""A style-based generator that draws a code from a mixture, and then a picture of that code."""

import math
from functools import lru_cache
from typing import Annotated, cast

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Derived, ImageSpec, Noise, StyleGenerator
from sgan_lightning.nn import Conv, Dense, lowpass, normalize, upsample, working_dtype
from sgan_plugins.architectures.aided.codes import CODE_DIM, LAYOUT_DIM, THUMBNAIL, Coder, describe
from sgan_plugins.architectures.aided.mixture import Mixture
from sgan_plugins.architectures.aided.trunk import DINOV2, Trunk, resampling
from sgan_plugins.architectures.backbone import BackboneChoice, BackboneSettings
from sgan_plugins.architectures.stylegan2.layers import StyledConv, ToRGB
from sgan_plugins.architectures.stylegan2.settings import is_half, widths

NOISE_DIM = 32
SKETCHED = 16  # the blocks up to this one see the thumbnail, and those from it on draw the image
TO_RGB_SCALE = 0.25  # so that few pixels start out clipped

_encoder = lru_cache(1)(Trunk)


class Block(nn.Module):
    """One resolution. The first, with no input channels, does not double."""

    rows: Tensor
    columns: Tensor

    def __init__(self, spec: ImageSpec, resolution: int, below: int, channels: int, w_dim: int) -> None:
        super().__init__()
        size = spec.size_at(resolution)
        self.conv0 = StyledConv(below, channels, w_dim, size, up=2) if below else None
        if self.conv0 is not None:
            self.conv0.f = lowpass((1, 1))
        self.conv1 = StyledConv(channels, channels, w_dim, size)
        self.sketch = self.torgb = None
        if resolution <= SKETCHED:
            self.sketch = Conv(spec.channels, channels, 3, activation=False, bias=False)
            self.register_buffer("rows", resampling(THUMBNAIL, size[0]), persistent=False)
            self.register_buffer("columns", resampling(THUMBNAIL, size[1]), persistent=False)
        if resolution >= min(SKETCHED, spec.resolution):
            self.torgb = ToRGB(channels, spec.channels, w_dim)
            self.torgb.gain *= TO_RGB_SCALE

    def forward(self, x: Tensor, thumbnail: Tensor, ws: tuple[Tensor, ...], noise: Noise) -> Tensor:
        if self.conv0 is not None:
            x = self.conv0(x, ws[0], noise)
        if self.sketch is not None:
            sketch = (self.rows @ thumbnail @ self.columns.T).to(x.dtype)
            x = x + self.sketch(sketch.contiguous(memory_format=torch.channels_last))
        return self.conv1(x, ws[1], noise)


class AidedGenerator(StyleGenerator):
    """StyleGAN2's layers, on a first grid and a thumbnail that follow from a code. w ends with that code.

    Args:
        encoder: The vision transformer that codes come from: a timm name, or {model, size, weights}.
        clusters: The most clusters that the mixture can hold; by default 128, or more for many classes.
        jitter: The noise that is added to a real image's code in training.
        mapping_width: Features of the mapping network. w has 96 more.
        channel_base: A block at resolution r has channel_base / r channels.
        channel_max: The most channels in a block.
        channel_min: The fewest.
        half_resolutions: How many of the highest resolutions use half precision on a GPU.
    """

    replayable = True
    extras = ("codes",)
    w_avg: Tensor
    f: Tensor

    def __init__(
        self,
        spec: ImageSpec,
        *,
        encoder: BackboneChoice = DINOV2,
        clusters: PositiveInt | None = None,
        jitter: NonNegativeFloat = 0.2,
        mapping_width: PositiveInt = 128,
        channel_base: Annotated[PositiveInt, Derived(lambda spec, batch: 32 * spec.resolution)] = 8192,
        channel_max: Annotated[
            PositiveInt, Derived(lambda spec, batch: 128 if spec.resolution <= 64 else 256)
        ] = 256,
        channel_min: PositiveInt = 1,
        half_resolutions: NonNegativeInt = 4,
    ) -> None:
        super().__init__(spec)
        self.encoder = BackboneSettings(encoder) if isinstance(encoder, str) else encoder
        clusters = clusters or max(spec.num_classes + 64, 128)
        self.coder, self.mixture = Coder(spec), Mixture(CODE_DIM, clusters, spec.num_classes)
        self.z_dim, self.w_dim, self.jitter = NOISE_DIM + self.mixture.z_dim, mapping_width + CODE_DIM, jitter
        self.embed = Dense(spec.num_classes, mapping_width) if spec.classes else None
        self.fc0 = Dense(NOISE_DIM + CODE_DIM, mapping_width, activation=True, lr_multiplier=0.1)
        self.fc1 = Dense(mapping_width, mapping_width, activation=True, lr_multiplier=0.1)
        self.register_buffer("w_avg", torch.zeros(self.w_dim))
        self.register_buffer("f", lowpass(), persistent=False)

        channels = widths(spec, channel_base, channel_max, channel_min)
        self.grid = (*spec.size_at(min(channels)), channels[min(channels)])
        self.stem = Dense(self.w_dim, math.prod(self.grid), activation=True)
        self.synthesis = nn.ModuleDict(
            {f"b{r}": Block(spec, r, channels.get(r // 2, 0), channels[r], self.w_dim) for r in channels}
        )
        self.may_use_half = [is_half(spec, resolution, half_resolutions) for resolution in channels]
        self.num_ws = 2 * len(channels) + 1

    @property
    def noise_rows(self) -> dict[str, int]:
        names = [name for name, _ in self.named_buffers() if name.endswith("noise_const")]
        return {name: row for row, name in enumerate(names, 1)}

    def map(self, z: Tensor, labels: Tensor, *, track: bool = False, codes: Tensor | None = None) -> Tensor:
        """Training gives the reals' `codes`. Otherwise z draws new ones."""
        noise, z = z[:, :NOISE_DIM], z[:, NOISE_DIM:]
        codes = self.mixture(z, labels) if codes is None else codes + self.jitter * z[:, :CODE_DIM]
        w = self._map(codes, labels, noise)
        if track:
            self.w_avg.lerp_(w.detach().mean(0), 0.005)
        return w

    def w_centre(self, labels: Tensor) -> Tensor:
        return self.w_avg

    def own_centre(self, w: Tensor, labels: Tensor) -> Tensor:
        return self._map(self.mixture.centre(w[:, -CODE_DIM:], labels), labels)

    @torch.no_grad()
    def encode(self, images: Tensor, labels: Tensor) -> Tensor | None:
        try:
            trunk = _encoder(self.spec, self.encoder)
        except UserError:
            warn(f"The search starts without the picture's code: {self.encoder.model} could not be loaded.")
            return None
        return self._map(self.coder(describe(trunk.to(images.device), images)), labels)

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        rows = ws.unbind(1)
        x = self.stem(rows[0]).unflatten(1, self.grid).permute(0, 3, 1, 2)
        thumbnail = self.coder.layout.invert(rows[0][:, -LAYOUT_DIM:]).unflatten(
            1, (-1, THUMBNAIL, THUMBNAIL)
        )
        image = None
        for level, block in enumerate(cast(list[Block], self.synthesis.values())):
            x = x.to(working_dtype(ws, self.may_use_half[level]))
            x = block(x, thumbnail, rows[2 * level : 2 * level + 2], noise)
            if block.torgb is not None:
                drawn = block.torgb(x, rows[2 * level + 2])
                image = drawn if image is None else upsample(image, self.f) + drawn
        assert image is not None
        return image

    def _map(self, codes: Tensor, labels: Tensor, noise: Tensor | None = None) -> Tensor:
        x = self.fc0(F.pad(codes, (NOISE_DIM, 0)) if noise is None else torch.cat([noise, codes], 1))
        if self.embed is not None:
            x = x + normalize(self.embed(labels))
        return torch.cat([self.fc1(x), codes], 1)
