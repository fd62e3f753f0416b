"""The filtered nonlinearity and its derivatives as PyTorch operators, which the compiler leaves whole."""

from typing import Any

import torch
from torch import Tensor

from sgan_lightning.nn.kernels import Kernel, define_operator
from sgan_plugins.architectures.stylegan3 import banded
from sgan_plugins.architectures.stylegan3.matrices import Design


def _value_tolerance(dtype: torch.dtype) -> float:
    return max(4 * torch.finfo(dtype).eps, 1e-4)


def _slope_tolerance(dtype: torch.dtype) -> float:
    """Rounding moves a share of about eps of the samples across the kink, each by its whole size."""
    return max(1.5 * torch.finfo(dtype).eps ** 0.5, 0.02)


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
    Kernel(NAME, banded.activate, LAUNCHERS, _value_tolerance),
    _shape,
    _keep_input,
    lambda ctx, grad: (_adjoint(ctx, grad), None),
)
linearized = define_operator(
    "filtered_lrelu_linearized",
    "(Tensor x, str description, Tensor v, bool backward)",
    Kernel(NAME, banded.linearized, LAUNCHERS, _slope_tolerance),
    _shape,
    _keep_input,
    lambda ctx, grad: (None, None, _adjoint(ctx, grad), None),
)
