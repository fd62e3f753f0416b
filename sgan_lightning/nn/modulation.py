"""Weight modulation and demodulation (Karras et al., 2020, section 2.2)."""

from typing import Any

import torch
from torch import Tensor

from sgan_lightning.nn.activation import bias_act, scale_channels
from sgan_lightning.nn.convolution import conv_resample
from sgan_lightning.nn.modes import use_reference, wants_own_backward

MAX_IMAGE_CHANNELS = 4


def modulated_conv2d(
    x: Tensor,
    weight: Tensor,
    styles: Tensor,
    *,
    demodulate: bool = True,
    gain: float | Tensor = 1,
    noise: Tensor | None = None,
    bias: Tensor | None = None,
    activation: bool = False,
    clamp: float | None = None,
    f: Tensor | None = None,
    up: int = 1,
    padding: int | None = None,
) -> Tensor:
    """Convolve each image with `weight` [O, I, k, k] modulated by its `styles` [N, I], then `bias_act`.

    `f`, `up` and `padding` are those of `conv_resample`.
    """
    scale = None
    if use_reference():
        weights = weight * styles[:, None, :, None, None]  # eq. 1
        if demodulate:
            weights = weights / (weights.square().sum((2, 3, 4), keepdim=True) + 1e-8).sqrt()  # eq. 3
        pairs = zip(x.split(1), (gain * weights).to(x.dtype), strict=True)
        y = torch.cat([conv_resample(image, own, f=f, up=up, padding=padding) for image, own in pairs])
        return bias_act(y, bias, noise=noise, activation=activation, clamp=clamp)

    if not demodulate:
        styles = styles * gain
    else:
        if x.dtype == torch.float16:
            # Demodulation cancels both scales, and with them the sums stay within float16's range.
            largest = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-8)
            weight = weight / (largest * weight[0].numel() ** 0.5)
            styles = styles / styles.abs().amax(1, keepdim=True)
        scale = gain * (styles.square() @ weight.square().sum((2, 3)).T + 1e-8).rsqrt()

    if weight.shape[-1] == 1 and up == 1 and not padding:
        weights = weight.flatten(1) * styles[:, None]
        y, scale = _pointwise(x, weights if scale is None else weights * scale[:, :, None]), None
    else:  # scaling the activations instead of the weights lets the whole batch share one convolution
        y = conv_resample(scale_channels(x, styles), weight.to(x.dtype), f=f, up=up, padding=padding)
    return bias_act(y, bias, scale=scale, noise=noise, activation=activation, clamp=clamp)


def _pointwise(x: Tensor, weights: Tensor) -> Tensor:
    """Apply a 1×1 convolution with its own [O, I] weights for each image, as one batched product.

    Images come out planar, and features channels-last.
    """
    pixels, weights = x.flatten(2), weights.to(x.dtype)
    if weights.shape[1] > MAX_IMAGE_CHANNELS:
        return (pixels.mT @ weights.mT).unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
    y = _ToImage.apply(pixels, weights) if wants_own_backward(x) else weights @ pixels
    return y.unflatten(2, x.shape[2:])


class _ToImage(torch.autograd.Function):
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
