"""A second derivative for Kornia's warps: torch 2.11 has none, and later ones keep the image for it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sgan_plugins.augmentations.adjoint import apply_linear

# In the order in which ATen numbers them.
MODES, PADDING_MODES = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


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
