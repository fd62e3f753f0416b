"""The filtered nonlinearity and its filters (Karras et al., 2021, section 2.1 and appendices C and D).

`FilteredLeakyReLU.reference` is the definition. `banded.py` computes the same faster with matrix products,
and `fused.py` with a Triton kernel. Both are reached through operators that the compiler leaves whole.
"""

import json
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.nn import fir, use_reference
from sgan_lightning.nn.activation import limit
from sgan_lightning.nn.kernels import Kernel, define_operator
from sgan_lightning.nn.modes import is_exporting
from sgan_plugins.architectures.stylegan3 import banded
from sgan_plugins.architectures.stylegan3.banded import Design


def design_lowpass(taps: int, cutoff: float, width: float, rate: float, *, radial: bool = False) -> Tensor:
    """Design a Kaiser-windowed sinc, [taps], or its radially symmetric counterpart the jinc, [taps, taps].

    It sums to 1, and is float64 on the CPU wherever the network is being built.
    """
    from scipy import signal, special

    t = (np.arange(taps) - (taps - 1) / 2) / rate
    window = np.kaiser(taps, signal.kaiser_beta(signal.kaiser_atten(taps, width / (rate / 2))))
    if radial:
        phase = (2 * np.pi * cutoff * np.hypot(t, t[:, None])).clip(min=1e-30)  # J₁(x)/x has a limit at 0
        f = special.j1(phase) / phase * np.outer(window, window)
    else:
        f = np.sinc(2 * cutoff * t) * window
    return torch.from_numpy(f / f.sum())


@dataclass(frozen=True, eq=False)
class FilteredLeakyReLU:
    """Upsample, apply the leaky ReLU where its new frequencies have room, remove them, and downsample.

    The filters are float64 on the CPU, 1-D if separable. `padding` is that of `fir`, going up.
    """

    up_filter: Tensor
    down_filter: Tensor
    up: int
    down: int
    padding: tuple[int, int, int, int]
    gain: float = math.sqrt(2)
    slope: float = 0.2
    clamp: float | None = None
    description: str = field(init=False, repr=False)  # the fields above, as an operator can take them

    def __post_init__(self) -> None:
        object.__setattr__(self, "description", json.dumps(vars(self), default=Tensor.tolist))

    def __call__(self, x: Tensor) -> Tensor:
        if use_reference() or is_exporting():
            return self.reference(x)
        return filtered_lrelu(x, self.description)

    def reference(self, x: Tensor) -> Tensor:
        x = fir(x, self.up_filter.to(x.dtype).to(x.device), up=self.up, padding=self.padding, gain=self.up**2)
        x = limit(F.leaky_relu(x, self.slope) * self.gain, self.clamp)
        return fir(x, self.down_filter.to(x.dtype).to(x.device), down=self.down)


def _shape(x: Tensor, description: str, v: Tensor | None = None, backward: bool = False) -> Tensor:
    size = x.shape[2:] if backward else [side for _, side in Design.read(description).grids(x.shape[2:])]
    return torch.empty(*x.shape[:2], *size, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


def _keep_input(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.description = inputs[:2]
    ctx.was_backward = len(inputs) > 2 and inputs[-1]
    ctx.save_for_backward(x)


def _adjoint(ctx: Any, grad: Tensor) -> Tensor:
    """σ is piecewise linear, so each higher derivative is the linearisation with its ends exchanged."""
    return linearized(ctx.saved_tensors[0].detach(), ctx.description, grad, not ctx.was_backward)


NAME, FUSED = "StyleGAN3's nonlinearity", "sgan_plugins.architectures.stylegan3.fused"
# Triton has miscompiled chains of small products on several cards, so there is a second form to try.
LAUNCHERS = f"{FUSED}:launch", f"{FUSED}:launch_without_loop"
filtered_lrelu = define_operator(
    "filtered_lrelu",
    "(Tensor x, str description)",
    Kernel(NAME, banded.activate, LAUNCHERS, floor=1e-4, needs_tensor_cores=True),
    _shape,
    _keep_input,
    lambda ctx, grad: (_adjoint(ctx, grad), None),
)
linearized = define_operator(
    "filtered_lrelu_linearized",
    "(Tensor x, str description, Tensor v, bool backward)",
    # Rounding moves a few samples across the leaky ReLU's kink, and each then errs by its whole size.
    Kernel(NAME, banded.linearized, LAUNCHERS, floor=0.02, needs_tensor_cores=True),
    _shape,
    _keep_input,
    lambda ctx, grad: (None, None, _adjoint(ctx, grad), None),
)
