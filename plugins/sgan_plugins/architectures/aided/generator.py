"""A style-based generator that draws a code from a mixture, and then a picture of that code."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, cast

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Derived, Growable, ImageSpec, Noise, StyleGenerator, guarded
from sgan_lightning.nn import Conv, Dense, lowpass, normalize, upsample, working_dtype
from sgan_plugins.architectures.aided.codes import (
    PLACES,
    POSE_CHANNELS,
    TEXTURE_BANDS,
    THUMBNAIL,
    Coder,
    describe,
)
from sgan_plugins.architectures.aided.mixture import Mixture
from sgan_plugins.architectures.aided.trunk import DINOV2, Resize, Trunk
from sgan_plugins.architectures.backbone import BackboneChoice, settings_of
from sgan_plugins.architectures.stylegan2.layers import StyledConv, ToRGB
from sgan_plugins.architectures.stylegan2.settings import Level, plan_levels

NOISE_DIM = 32
SKETCHED = 16  # the blocks up to this one see the code's maps, and those from it on draw the image
POSE_SIDE = 84  # the encoder sees a patch of DINOv2 for each of the pose's places
TO_RGB_SCALE = 0.25  # so that few pixels start out clipped

_encoder = lru_cache(1)(Trunk)


def _clusters(spec: ImageSpec, batch: int) -> int:
    """Allow a cluster for each class, until the table of classes by clusters would pass 64 MB."""
    return max(min(spec.num_classes + 64, 2**24 // max(spec.num_classes, 1)), 128)


def _channel_base(spec: ImageSpec, batch: int, device: torch.device) -> int:
    return 32 * (min(spec.resolution, 64) if device.type == "cpu" else spec.resolution)


def _channel_max(spec: ImageSpec, batch: int, device: torch.device) -> int:
    return 128 if device.type == "cpu" or spec.resolution <= 64 else 256


class Block(nn.Module):
    """The layers of one resolution. The first block has no input channels, and does not double."""

    def __init__(self, level: Level, w_dim: int, pose: bool) -> None:
        super().__init__()
        self.resolution, self.may_use_half = level.resolution, level.half
        spec, size, below, channels = level.spec, level.size, level.below, level.channels
        self.conv0 = StyledConv(below, channels, w_dim, size, up=2) if below else None
        if self.conv0 is not None:
            self.conv0.f = lowpass((1, 1))
        self.conv1 = StyledConv(channels, channels, w_dim, size)
        self.sketch = self.places = self.torgb = None
        if self.resolution <= SKETCHED:
            self.sketch = Conv(spec.channels, channels, 3, activation=False, bias=False)
            if pose:
                self.places = Conv(POSE_CHANNELS + TEXTURE_BANDS, channels, 1, activation=False, bias=False)
            self.resizes = nn.ModuleList(Resize((side, side), size) for side in (THUMBNAIL, PLACES))
        if self.resolution >= min(SKETCHED, spec.resolution):
            self.torgb = ToRGB(channels, spec.channels, w_dim)
            self.torgb.gain *= TO_RGB_SCALE

    def forward(self, x: Tensor, maps: list[Tensor], ws: tuple[Tensor, ...], noise: Noise) -> Tensor:
        """`maps` holds the code's thumbnail and, with the pose, its places."""
        if self.conv0 is not None:
            x = self.conv0(x, ws[0], noise)
        for index, layer in enumerate((self.sketch, self.places)):
            if layer is not None:
                resized = self.resizes[index](maps[index]).to(x.dtype)
                x = x + layer(resized.contiguous(memory_format=torch.channels_last))
        return self.conv1(x, ws[1], noise)


class AidedGenerator(StyleGenerator, Growable):
    """StyleGAN2's layers, on a first grid and coarse maps that follow from a code. w ends with that code.

    Args:
        encoder: The vision transformer that codes come from: a timm name, or {model, size, weights}.
        pose: Whether a code also says where the subject's parts and its detail lie, and marks mirror images.
        clusters: The most clusters that the mixture can hold; by default 128, or more for many classes.
        jitter: How much noise is added to a real image's code in training.
        mapping_width: How many features the mapping network has. w has those and the code.
    """

    replayable = True
    extras = ("codes",)
    not_in_fingerprint = ("_extra_state",)  # the stage, which released models were saved without
    w_avg: Tensor
    f: Tensor

    def __init__(
        self,
        spec: ImageSpec,
        *,
        encoder: BackboneChoice = DINOV2,
        pose: Annotated[bool, Derived(lambda spec, batch: True)] = False,
        clusters: Annotated[PositiveInt | None, Derived(_clusters)] = None,
        jitter: NonNegativeFloat = 0.2,
        mapping_width: PositiveInt = 128,
        channel_base: Annotated[PositiveInt, Derived(_channel_base)] = 8192,
        channel_max: Annotated[PositiveInt, Derived(_channel_max)] = 256,
        channel_min: Annotated[PositiveInt, Derived(lambda spec, batch: 8)] = 1,
        half_resolutions: NonNegativeInt = 4,
    ) -> None:
        super().__init__(spec)
        encoder = settings_of(encoder)
        self.encoder = replace(encoder, size=encoder.size or POSE_SIDE) if pose else encoder
        self.coder, self.jitter = Coder(spec, pose), jitter
        self.mixture = Mixture(self.coder.dim, clusters or max(spec.num_classes + 64, 128), spec.num_classes)
        self.z_dim, self.w_dim = NOISE_DIM + self.mixture.z_dim, mapping_width + self.coder.dim
        self.embed = Dense(spec.num_classes, mapping_width) if spec.classes else None
        self.fc0 = Dense(NOISE_DIM + self.coder.dim, mapping_width, activation=True, lr_multiplier=0.1)
        self.fc1 = Dense(mapping_width, mapping_width, activation=True, lr_multiplier=0.1)
        self.register_buffer("w_avg", torch.zeros(self.w_dim))
        self.register_buffer("f", lowpass(), persistent=False)

        levels = plan_levels(spec, channel_base, channel_max, channel_min, half_resolutions)
        self.grid = (*levels[0].size, levels[0].channels)
        self.stem = Dense(self.w_dim, math.prod(self.grid), activation=True)
        blocks = {f"b{level.resolution}": Block(level, self.w_dim, pose) for level in levels}
        self.synthesis = cast(Mapping[str, Block], nn.ModuleDict(blocks))
        self.num_ws = 2 * len(levels) + 1

    @property
    def active_ws(self) -> int:
        return 2 * sum(block.resolution <= self.stage.resolution for block in self.synthesis.values()) + 1

    @property
    def noise_rows(self) -> dict[str, int]:
        names = [name for name, _ in self.named_buffers() if name.endswith("noise_const")]
        return {name: row for row, name in enumerate(names, 1)}

    @torch.no_grad()
    def silence_above(self, resolution: int) -> None:
        """Let the higher blocks start by drawing nothing, so that they can join in without a fade."""
        for block in self.synthesis.values():
            if block.resolution > resolution and block.torgb is not None:
                block.torgb.weight.zero_()

    def map(self, z: Tensor, labels: Tensor, *, track: bool = False, codes: Tensor | None = None) -> Tensor:
        """Training gives the reals' `codes`. Otherwise z draws new ones."""
        noise, z = z[:, :NOISE_DIM], z[:, NOISE_DIM:]
        codes = self.mixture(z, labels) if codes is None else codes + self.jitter * z[:, : self.coder.dim]
        w = self._map(codes, labels, noise)
        if track:
            self.w_avg.lerp_(w.detach().mean(0), 0.005)
        return w

    def w_centre(self, labels: Tensor) -> Tensor:
        return self.w_avg

    def own_centre(self, w: Tensor, labels: Tensor) -> Tensor:
        return self._map(self.mixture.centre(w[:, -self.coder.dim :], labels), labels)

    @torch.no_grad()
    def encode(self, images: Tensor, labels: Tensor) -> Tensor | None:
        try:
            trunk = _encoder(self.spec, self.encoder)
        except UserError:
            warn(f"The search starts without the picture's code: {self.encoder.model} could not be loaded.")
            return None
        return self._map(self.coder(describe(trunk.to(images.device), images, self.coder.has_pose)), labels)

    def synthesize(self, ws: Tensor, *, noise: Noise = "random", track: bool = False) -> Tensor:
        rows = ws.unbind(1)
        x = self.stem(rows[0]).unflatten(1, self.grid).permute(0, 3, 1, 2)
        codes, image = rows[0][:, -self.coder.dim :], None
        maps = [self.coder.thumbnail(codes), *([self.coder.places(codes)] if self.coder.has_pose else [])]
        grown = guarded(lambda _: self.stage.resolution, Clock())
        for level, block in enumerate(self.synthesis.values()):
            if block.resolution <= grown:
                x = x.to(working_dtype(ws, block.may_use_half))
                x = block(x, maps, rows[2 * level : 2 * level + 2], noise)
                if block.torgb is not None:
                    drawn = block.torgb(x, rows[2 * level + 2])
                    image = drawn if image is None else upsample(image, self.f) + drawn
            elif image is not None and not self.training:
                image = upsample(image, self.f)
        assert image is not None
        return image

    def _map(self, codes: Tensor, labels: Tensor, noise: Tensor | None = None) -> Tensor:
        x = self.fc0(F.pad(codes, (NOISE_DIM, 0)) if noise is None else torch.cat([noise, codes], 1))
        if self.embed is not None:
            x = x + normalize(self.embed(labels))
        return torch.cat([self.fc1(x), codes], 1)
