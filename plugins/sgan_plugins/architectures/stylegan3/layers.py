"""StyleGAN3's layers and the chain that they form (Karras et al., 2021, figure 4b)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.nn import Dense, modulated_conv2d, working_dtype
from sgan_lightning.nn.activation import limit
from sgan_lightning.nn.layers import conv_weight
from sgan_plugins.architectures.stylegan3.fourier import FourierInput
from sgan_plugins.architectures.stylegan3.nonlinearity import FilteredLeakyReLU, design_lowpass
from sgan_plugins.architectures.stylegan3.schedule import Band

ALIGNMENT = 8  # of channels; cuDNN copies a half-precision map of any other width before each use


@dataclass(frozen=True)
class LayerDesign:
    """What a network's layers have in common. `AliasFreeGenerator` explains each setting."""

    w_dim: int
    kernel: int = 3
    radial_filters: bool = False
    filter_size: int = 6
    oversampling: int = 2
    conv_clamp: float | None = 256
    half_resolutions: int = 4
    magnitude_ema_beta: float = 0.999

    def nonlinearity(self, source: Band, target: Band) -> FilteredLeakyReLU:
        """Design the step from the convolution's output to `target`, with both grids on one centre."""
        rate = self.oversampling * max(source.rate, target.rate)
        up, down = rate // source.rate, rate // target.rate

        def lowpass(band: Band, factor: int, radial: bool = False) -> Tensor:
            taps = self.filter_size * factor if factor > 1 else 1
            return design_lowpass(taps, band.cutoff, 2 * band.half_width, rate, radial=radial)

        up_filter = lowpass(source, up)
        down_filter = lowpass(target, down, radial=self.radial_filters and not target.critical)

        def pads(axis: int) -> tuple[int, int]:
            needed = (target.shape[axis] - 1) * down + len(down_filter) + len(up_filter) - 1
            total = needed - (source.shape[axis] + self.kernel - 1) * up
            before = (total + up) // 2
            return before, total - before

        padding = (*pads(1), *pads(0))
        return FilteredLeakyReLU(up_filter, down_filter, up, down, padding, clamp=self.conv_clamp)


class StyledLayer(nn.Module):
    """What every layer holds: a style, a kernel, a bias and the running mean square of its input."""

    magnitude_ema: Tensor

    def __init__(self, design: LayerDesign, source: Band, target: Band, kernel: int, half: bool) -> None:
        super().__init__()
        self.design, self.band, self.may_use_half = design, target, half
        self.affine = Dense(design.w_dim, source.channels, bias_init=1)
        self.weight = conv_weight(target.channels, source.channels, kernel)
        self.bias = nn.Parameter(torch.zeros(target.channels))
        self.register_buffer("magnitude_ema", torch.ones([]))

    def convolve(self, x: Tensor, styles: Tensor, track: bool, *, demodulate: bool) -> Tensor:
        """Convolve x, which grows by k - 1 pixels. In half precision it may have spare channels."""
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        outputs, inputs, kernel, _ = weight.shape
        if track:
            norms = torch.linalg.vector_norm(x.detach()[:, :inputs], dim=1, dtype=weight.dtype)
            self.magnitude_ema.lerp_(norms.square().mean() / inputs, 1 - self.design.magnitude_ema_beta)
        x = x.to(working_dtype(weight, self.may_use_half))
        if demodulate and x.dtype != weight.dtype and (spare := -outputs % ALIGNMENT):
            # Ones, because demodulation divides by a kernel's norm.
            weight, bias = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, spare), value=1), F.pad(bias, (0, spare))
        if spare := x.shape[1] - inputs:
            weight, styles = F.pad(weight, (0, 0, 0, 0, 0, spare)), F.pad(styles, (0, spare))
        gain = self.magnitude_ema.rsqrt()
        return modulated_conv2d(
            x, weight, styles, demodulate=demodulate, gain=gain, bias=bias, padding=kernel - 1
        )


class AliasFreeLayer(StyledLayer):
    """A demodulated convolution and a filtered nonlinearity, from one band to the next."""

    def __init__(self, design: LayerDesign, source: Band, target: Band, *, half: bool = False) -> None:
        super().__init__(design, source, target, design.kernel, half)
        self.nonlinearity = design.nonlinearity(source, target)

    def forward(self, x: Tensor, w: Tensor, track: bool = False) -> Tensor:
        return self.nonlinearity(self.convolve(x, self.affine(w), track, demodulate=True))


class ToRGB(StyledLayer):
    """A modulated 1×1 convolution. It is linear, so it needs no filters."""

    def __init__(self, design: LayerDesign, source: Band, target: Band, *, half: bool = False) -> None:
        super().__init__(design, source, target, 1, half)

    def forward(self, x: Tensor, w: Tensor, track: bool = False) -> Tensor:
        styles = self.affine(w) / math.sqrt(self.weight.shape[1])
        return limit(self.convolve(x, styles, track, demodulate=False), self.design.conv_clamp)


def build_layers(design: LayerDesign, bands: Sequence[Band], first_index: int = 0) -> dict[str, StyledLayer]:
    """Build a layer for each band, under its official name. The first one's input has its own band."""
    layers: dict[str, StyledLayer] = {}
    for index, (before, band) in enumerate(pairwise([bands[0], *bands])):
        kind = ToRGB if index == len(bands) - 1 else AliasFreeLayer
        half = band.rate << design.half_resolutions > bands[-1].rate
        name = f"L{first_index + index}_{band.shape[1]}_{band.channels}"
        layers[name] = kind(design, before, band, half=half)
    return layers


class Synthesis(nn.Module):
    """The Fourier input and the layers, each with its own row of ws."""

    def __init__(self, w_dim: int, first: Band, pose_lr_multiplier: float, output_scale: float) -> None:
        super().__init__()
        self.input = FourierInput(w_dim, first, pose_lr_multiplier=pose_lr_multiplier)
        self.layer_names: list[str] = []
        self.output_scale = output_scale

    def extend(self, layers: Mapping[str, StyledLayer]) -> None:
        for name, layer in layers.items():
            self.add_module(name, layer)
            self.layer_names.append(name)

    def forward(self, ws: Tensor, track: bool = False, route: Sequence[str] | None = None) -> Tensor:
        """Run all the layers, or those that `route` names."""
        first, *rows = ws.unbind(1)
        x = self.input(first)
        for name, w in zip(route or self.layer_names, rows, strict=route is None):
            x = self.get_submodule(name)(x, w, track)
        return x.to(ws.dtype) * self.output_scale
