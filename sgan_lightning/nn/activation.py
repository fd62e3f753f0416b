"""What follows a convolution: a scale for each channel, noise, a bias, the leaky ReLU and a clamp."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.nn.kernels import Kernel, define_operator, wants_kernel

SLOPE = 0.2


def activate(x: Tensor, clamp: float | None = None) -> Tensor:
    """Apply the leaky ReLU in place. It commutes with a gain, so callers fold that into earlier tensors."""
    return limit(F.leaky_relu_(x, SLOPE), clamp)


def limit(x: Tensor, clamp: float | None) -> Tensor:
    return x if clamp is None else F.hardtanh(x, -clamp, clamp)  # its backward is one pass, clamp's is four


def scale_channels(x: Tensor, scale: Tensor) -> Tensor:
    """Multiply x [N, C, H, W] by `scale` [N, C], in x's type."""
    if is_fused(x):
        return _fused(x, scale[:, :, None, None].expand(len(x), -1, -1, -1), None, None, None, 1.0, math.inf)
    return x * scale.to(x.dtype)[:, :, None, None]


def bias_act(
    x: Tensor,
    bias: Tensor | None = None,
    *,
    scale: Tensor | None = None,
    noise: Tensor | None = None,
    activation: bool = True,
    clamp: float | None = None,
) -> Tensor:
    """Compute clamp(leaky ReLU(x · scale + noise + bias)), in x's type. It may overwrite x.

    `scale` is [N, C], `noise` is [N, 1, H, W] or [H, W], and `bias` is [C].
    """
    scale = None if scale is None else scale[:, :, None, None]
    if is_fused(x) and (activation or any(term is not None for term in (scale, noise, bias))):
        scale = None if scale is None else scale.expand(len(x), -1, -1, -1)
        noise = None if noise is None else noise.reshape(-1, 1, *x.shape[2:])
        return _fused(x, scale, noise, bias, None, SLOPE if activation else 1.0, _bound(clamp, x.dtype))
    x = _affine(x, scale, noise, bias)
    return activate(x, clamp) if activation else limit(x, clamp)


def is_fused(x: Tensor) -> bool:
    """Whether one kernel does these steps on x. `torch.compile` fuses them by itself."""
    return not torch.compiler.is_compiling() and wants_kernel(x) and x.stride(1) == 1


def _affine(x: Tensor, scale: Tensor | None, noise: Tensor | None, bias: Tensor | None) -> Tensor:
    """Compute x · scale + noise + bias, in place and in few passes wherever autograd allows that."""
    terms = [
        term.to(x.dtype)
        for term in (noise, None if bias is None else bias[:, None, None])
        if term is not None
    ]
    if scale is not None:
        scale = scale.to(x.dtype)
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            x = x * scale
        else:
            x = torch.addcmul(terms.pop(0), x, scale, out=x) if terms else x.mul_(scale)
    for term in terms:
        x = x.add_(term)
    return x


def _bound(clamp: float | None, dtype: torch.dtype) -> float:
    """Round the clamp as the type does, so that the backward pass can tell which results it stopped."""
    if clamp is None:
        return math.inf
    step = math.ldexp(torch.finfo(dtype).eps, math.frexp(clamp)[1] - 1)
    return round(clamp / step) * step


def _stock(
    x: Tensor,
    scale: Tensor | None,
    noise: Tensor | None,
    bias: Tensor | None,
    gate: Tensor | None,
    slope: float,
    bound: float,
) -> Tensor:
    """Do the kernel's work in PyTorch. With a `gate`, multiply by the activation's slope there instead."""
    x = _affine(x.clone(memory_format=torch.channels_last), scale, noise, bias)
    if gate is None:
        x = x if slope == 1 else F.leaky_relu_(x, slope)
        return x if bound == math.inf else x.clamp_(-bound, bound)
    if bound != math.inf:
        torch.ops.aten.hardtanh_backward.grad_input(x, gate, -bound, bound, grad_input=x)
    return torch.ops.aten.leaky_relu_backward.grad_input(x, gate, slope, False, grad_input=x)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, scale, noise, _, gate, *ctx.activation = inputs
    if gate is None and ctx.activation != [1, math.inf]:
        gate = output
    ctx.shares_noise = noise is not None and len(noise) == 1
    ctx.save_for_backward(x if scale is not None and scale.requires_grad else None, scale, gate)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The activation is piecewise linear, so every derivative is made of this same operator."""
    x, scale, gate = ctx.saved_tensors
    if gate is not None:
        grad = _fused(grad, None, None, None, gate.detach(), *ctx.activation)
    wants_x, wants_scale, wants_noise, wants_bias = ctx.needs_input_grad[:4]
    wide = torch.promote_types(grad.dtype, torch.float32)
    return (
        _fused(grad, scale, None, None, None, 1.0, math.inf) if wants_x and scale is not None else grad,
        (grad * x).sum((2, 3), keepdim=True, dtype=wide) if wants_scale else None,
        grad.sum((0, 1) if ctx.shares_noise else 1, keepdim=True, dtype=wide) if wants_noise else None,
        grad.sum((0, 2, 3), dtype=wide) if wants_bias else None,
        *[None] * 3,
    )


KERNEL = Kernel("biases and activations", _stock, ("sgan_lightning.nn.kernels.activation:launch",))
_fused = define_operator(
    "bias_act",
    "(Tensor x, Tensor? scale, Tensor? noise, Tensor? bias, Tensor? gate, float slope, float bound)",
    KERNEL,
    lambda x, *_: torch.empty_like(x, memory_format=torch.channels_last),
    _remember,
    _backward,
)
