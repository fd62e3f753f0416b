"""The filtered nonlinearity and its derivatives as PyTorch operators, which the compiler leaves whole."""

from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor

from sgan_plugins.architectures.stylegan3.banded import BandedPlan
from sgan_plugins.architectures.stylegan3.matrices import Design

# `torch.library.custom_op` would import the compiler at the first call, which takes seconds.
ACTIVATE, LINEARIZED = "sgan::filtered_lrelu", "sgan::filtered_lrelu_linearized"
torch.library.define(ACTIVATE, "(Tensor x, str description, bool triton) -> Tensor")
torch.library.define(
    LINEARIZED, "(Tensor x, str description, bool triton, Tensor v, bool backward) -> Tensor"
)
filtered_lrelu, linearized = torch.ops.sgan.filtered_lrelu, torch.ops.sgan.filtered_lrelu_linearized


class Plan(Protocol):
    """Both results are channels-last."""

    def activate(self, x: Tensor) -> Tensor:
        """Dᵀσ(Ux)."""

    def linearized(self, x: Tensor, v: Tensor, backward: bool) -> Tensor:
        """Dᵀ(σ′(Ux) · Uv), or `backward` Uᵀ(σ′(Ux) · Dv).

        Making Ux again spares keeping it, at over four times x's size.
        """


@cache
def plan(description: str, triton: bool, size: torch.Size, dtype: torch.dtype, device: torch.device) -> Plan:
    design, like = Design.read(description), torch.empty(0, dtype=dtype, device=device)
    up, down = design.matrices(size, tolerance=1e-14 if dtype == torch.float64 else 1e-5)
    if triton and dtype != torch.float64:
        from sgan_plugins.architectures.stylegan3.fused import FusedPlan

        return FusedPlan(design, up, down, like)
    return BandedPlan(design, up, down, like)


@torch.library.impl(ACTIVATE, "default")
def _activate(x: Tensor, description: str, triton: bool) -> Tensor:
    return plan(description, triton, x.shape[2:], x.dtype, x.device).activate(x)


@torch.library.impl(LINEARIZED, "default")
def _linearized(x: Tensor, description: str, triton: bool, v: Tensor, backward: bool) -> Tensor:
    return plan(description, triton, x.shape[2:], x.dtype, x.device).linearized(x, v, backward)


def _shape(
    x: Tensor, description: str, triton: bool, v: Tensor | None = None, backward: bool = False
) -> Tensor:
    size = x.shape[2:] if backward else [side for _, side in Design.read(description).grids(x.shape[2:])]
    return torch.empty(*x.shape[:2], *size, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


def _keep_input(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, *ctx.settings = inputs[:3]
    ctx.was_backward = len(inputs) > 3 and inputs[-1]
    ctx.save_for_backward(x)


def _adjoint(ctx: Any, grad: Tensor) -> Tensor:
    """σ is piecewise linear, so each higher derivative is the linearisation with its ends exchanged."""
    return linearized(ctx.saved_tensors[0].detach(), *ctx.settings, grad, not ctx.was_backward)


torch.library.register_fake(ACTIVATE, _shape)
torch.library.register_fake(LINEARIZED, _shape)
torch.library.register_autograd(
    ACTIVATE, lambda ctx, grad: (_adjoint(ctx, grad), None, None), setup_context=_keep_input
)
torch.library.register_autograd(
    LINEARIZED, lambda ctx, grad: (None, None, None, _adjoint(ctx, grad), None), setup_context=_keep_input
)
