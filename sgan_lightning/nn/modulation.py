"""Weight modulation and demodulation (Karras et al., 2020, section 2.2)."""

from typing import Any

import torch
from torch import Tensor

from sgan_lightning.nn.convolution import conv_resample
from sgan_lightning.nn.reference import use_reference, wants_own_backward


def modulated_conv2d(
    x: Tensor,
    weight: Tensor,
    styles: Tensor,
    *,
    demodulate: bool = True,
    noise: Tensor | None = None,
    gain: float = 1,
    f: Tensor | None = None,
    up: int = 1,
) -> Tensor:
    """gain · conv(x, w'') + noise, where w'' is `weight` [O, I, k, k] under each image's `styles` [N, I].

    Scaling the activations instead of the weights lets the whole batch share one convolution.
    """
    if use_reference():
        y = gain * modulated_conv2d_reference(x, weight, styles, demodulate, f, up)
        return y if noise is None else y + noise.to(y.dtype)
    if demodulate and x.dtype == torch.float16:
        # Demodulation cancels both scales, and with them the sums stay within float16's range.
        weight = weight / (weight.abs().amax((1, 2, 3), keepdim=True) * weight[0].numel() ** 0.5)
        styles = styles / styles.abs().amax(1, keepdim=True)

    if not demodulate and up == 1 and weight.shape[-1] == 1:
        y = _pointwise(x, weight.flatten(1) * (styles * gain)[:, None])
    else:
        y = x * (styles if demodulate else styles * gain).to(x.dtype)[:, :, None, None]
        y = conv_resample(y, weight.to(x.dtype), f=f, up=up)
    if demodulate:
        variance = styles.square() @ weight.square().sum((2, 3)).T
        scales = (gain * (variance + 1e-8).rsqrt()).to(x.dtype)[:, :, None, None]
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            y = y * scales
        else:  # one pass over y, in place
            return y.mul_(scales) if noise is None else torch.addcmul(noise.to(x.dtype), y, scales, out=y)
    return y if noise is None else y.add_(noise.to(x.dtype))


def modulated_conv2d_reference(
    x: Tensor, weight: Tensor, styles: Tensor, demodulate: bool, f: Tensor | None, up: int
) -> Tensor:
    weights = weight * styles[:, None, :, None, None]  # eq. 1
    if demodulate:
        weights = weights / (weights.square().sum((2, 3, 4), keepdim=True) + 1e-8).sqrt()  # eq. 3
    pairs = zip(x.split(1), weights.to(x.dtype), strict=True)
    return torch.cat([conv_resample(image, kernel, f=f, up=up) for image, kernel in pairs])


def _pointwise(x: Tensor, weights: Tensor) -> Tensor:
    """A 1×1 convolution with its own [O, I] weights for each image, as one batched product."""
    pixels, weights = x.flatten(2), weights.to(x.dtype)
    y = _Pointwise.apply(pixels, weights) if wants_own_backward(x) else weights @ pixels
    return y.unflatten(2, x.shape[2:])


class _Pointwise(torch.autograd.Function):
    """weights @ x, with each product arranged so that its few image channels are rows, which is faster.

    x's gradient comes out channels-last, as x is.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(x, weights)
        return weights @ x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, weights = ctx.saved_tensors
        return (grad.mT @ weights).mT, grad @ x.mT
