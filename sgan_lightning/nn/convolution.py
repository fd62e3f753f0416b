"""Convolutions whose second derivative is as cheap as their first, with optional resampling."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.nn.modes import use_reference, wants_own_backward
from sgan_lightning.nn.resampling import downsample, fir, upsample


def input_gradient(output: Tensor, wrt: Tensor) -> Tensor:
    """Return the gradient of sum(output) in `wrt`. It can be differentiated again, as penalties need."""
    return torch.autograd.grad(output.sum(), wrt, create_graph=True)[0]


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
) -> Tensor:
    return _convolve(x, weight, bias, (stride, padding, False, (0, 0), groups))


def conv_transpose2d(x: Tensor, weight: Tensor, *, stride: int = 1, padding: int = 0) -> Tensor:
    return _convolve(x, weight, None, (stride, padding, True, (0, 0), 1))


def conv_resample(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    f: Tensor | None = None,
    up: int = 1,
    down: int = 1,
    padding: int | None = None,
) -> Tensor:
    """Convolve x, and perhaps also double or halve the image through the filter f.

    By default its padding keeps the size; another `padding` applies only without resampling.
    Going up it is a true convolution, as a transposed one is; otherwise it is a correlation.
    """
    margin = weight.shape[-1] // 2
    if f is None or up == down == 1:
        return conv2d(x, weight, bias, padding=margin if padding is None else padding)
    taps = len(f)
    if down == 2:
        if margin == 0:
            return conv2d(downsample(x, f), weight, bias)
        x = fir(x, f, padding=((taps - 1) // 2 + margin, (taps - 2) // 2 + margin) * 2)
        return conv2d(x, weight, bias, stride=2)
    # Both steps are linear, so the costly one can run first, at the low resolution.
    if margin == 0:
        x = upsample(conv2d(x, weight), f)
    else:
        x = conv_transpose2d(x, weight.transpose(0, 1), stride=2)
        x = fir(x, f, padding=((taps + 1) // 2 - margin, taps // 2 - margin) * 2, gain=4)
    return x if bias is None else x + bias[:, None, None]


_Geometry = tuple[int, int, bool, tuple[int, ...], int]  # stride, padding, transposed, output padding, groups


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: _Geometry) -> Tensor:
    if use_reference() or not wants_own_backward(x):
        return _stock(x, weight, bias, geometry)
    return _Convolution.apply(x, weight, bias, geometry)


def _stock(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: _Geometry) -> Tensor:
    stride, padding, transposed, output_padding, groups = geometry
    if transposed:
        return F.conv_transpose2d(x, weight, bias, stride, padding, output_padding, groups)
    return F.conv2d(x, weight, bias, stride, padding, groups=groups)


class _Convolution(torch.autograd.Function):
    """PyTorch differentiates a convolution's backward through a slow one with an image-sized kernel.

    Writing the input gradient as an ordinary transposed convolution avoids that.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: _Geometry) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return _stock(x, weight, bias, geometry)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        stride, padding, transposed, output_padding, groups = ctx.geometry
        if not torch.is_grad_enabled() or any(_wanted(node) for node, _ in ctx.next_functions[1:]):
            shape = [stride] * 2, [padding] * 2, [1, 1], transposed, output_padding, groups
            needs = ctx.needs_input_grad[:3]
            return *torch.ops.aten.convolution_backward(grad, x, weight, [grad.shape[1]], *shape, needs), None
        lost = tuple((x.shape[axis] + 2 * padding - weight.shape[axis]) % stride for axis in (2, 3))
        return _stock(grad, weight, None, (stride, padding, not transposed, lost, groups)), None, None, None


def _wanted(node: torch.autograd.graph.Node | None) -> bool:
    """Whether this backward pass reaches `node`. A penalty's first pass needs no weight gradients."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # a leaf that autograd.grad was asked for
        return True
