"""The filtered nonlinearity and its derivatives as PyTorch operators, which the compiler leaves whole."""

from typing import Any

import torch
from torch import Tensor

from sgan_lightning.nn.kernels import Kernel
from sgan_plugins.architectures.stylegan3 import banded
from sgan_plugins.architectures.stylegan3.matrices import Design

# `torch.library.custom_op` would import the compiler at the first call, which takes seconds.
ACTIVATE, LINEARIZED = "sgan::filtered_lrelu", "sgan::filtered_lrelu_linearized"
torch.library.define(ACTIVATE, "(Tensor x, str description) -> Tensor")
torch.library.define(LINEARIZED, "(Tensor x, str description, Tensor v, bool backward) -> Tensor")
filtered_lrelu, linearized = torch.ops.sgan.filtered_lrelu, torch.ops.sgan.filtered_lrelu_linearized


def _value_tolerance(dtype: torch.dtype) -> float:
    return max(4 * torch.finfo(dtype).eps, 1e-4)


def _slope_tolerance(dtype: torch.dtype) -> float:
    """Rounding moves a share of about eps of the samples across the kink, each by its whole size."""
    return max(1.5 * torch.finfo(dtype).eps ** 0.5, 0.02)


NAME, FUSED = "StyleGAN3's nonlinearity", "sgan_plugins.architectures.stylegan3.fused"
torch.library.impl(ACTIVATE, "default", Kernel(NAME, banded.activate, f"{FUSED}:activate", _value_tolerance))
torch.library.impl(
    LINEARIZED, "default", Kernel(NAME, banded.linearized, f"{FUSED}:linearized", _slope_tolerance)
)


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


torch.library.register_fake(ACTIVATE, _shape)
torch.library.register_fake(LINEARIZED, _shape)
torch.library.register_autograd(
    ACTIVATE, lambda ctx, grad: (_adjoint(ctx, grad), None), setup_context=_keep_input
)
torch.library.register_autograd(
    LINEARIZED, lambda ctx, grad: (None, None, _adjoint(ctx, grad), None), setup_context=_keep_input
)
