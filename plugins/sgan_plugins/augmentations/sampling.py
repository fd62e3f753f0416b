"""Derivatives of any order for linear maps of images, and above all for Kornia's warps.

For `grid_sample`, torch 2.11 has no second derivative, and later versions keep the image for it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

LinearMap: TypeAlias = Callable[[Tensor], Tensor]
# In the order in which ATen numbers them.
MODES, PADDING_MODES = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def apply_linear(x: Tensor, operator: LinearMap, adjoint: LinearMap) -> Tensor:
    """Return `operator(x)`. The two maps are each other's backward pass, and autograd sees into neither."""
    return _Linear.apply(x, operator, adjoint)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, operator: LinearMap, adjoint: LinearMap) -> Tensor:
        ctx.operator, ctx.adjoint = operator, adjoint
        return operator(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return apply_linear(grad, ctx.adjoint, ctx.operator), None, None


class twice_differentiable_sampling(TorchFunctionMode):
    """Within this block, `grid_sample` can be differentiated any number of times by its image."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_sample if func is F.grid_sample else func)(*args, **(kwargs or {}))


def _sample(
    images: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    if grid.requires_grad:
        return F.grid_sample(images, grid, mode, padding_mode, align_corners)
    shape = images.shape
    options = (MODES.index(mode), PADDING_MODES.index(padding_mode))

    def sample(x: Tensor) -> Tensor:
        return torch.ops.aten.grid_sampler_2d(x, grid, *options, bool(align_corners))

    def adjoint(y: Tensor) -> Tensor:
        anywhere = y.new_zeros([]).expand(shape)  # the map is linear, so only the shape matters
        return torch.ops.aten.grid_sampler_2d_backward(
            y, anywhere, grid, *options, bool(align_corners), [True, False]
        )[0]

    return apply_linear(images, sample, adjoint)
