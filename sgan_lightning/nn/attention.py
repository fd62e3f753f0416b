"""Fused attention wherever it is enough. Its kernels have no second derivative, which penalties need."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from sgan_lightning.nn.reference import wants_own_backward


def twice_differentiable(frozen: Callable[[Tensor], Sequence[Tensor]], x: Tensor) -> list[Tensor]:
    """`frozen(x)`, where nothing learns or is drawn. A penalty's backward pass runs it again, unfused."""
    results = frozen(x)
    return list(_Rerun.apply(frozen, x, *results) if wants_own_backward(x) else results)


class _Rerun(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frozen: Any, x: Tensor, *results: Tensor) -> tuple[Tensor, ...]:
        ctx.frozen = frozen
        ctx.save_for_backward(x)
        return tuple(result.detach() for result in results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return None, None, *grads
        x = ctx.saved_tensors[0].view_as(ctx.saved_tensors[0])  # so that x's hooks do not fire twice
        with sdpa_kernel(SDPBackend.MATH):
            results = ctx.frozen(x)
        return None, *torch.autograd.grad(results, x, grads, create_graph=True), *[None] * len(grads)
