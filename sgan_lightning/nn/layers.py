"""Layers with an equalised learning rate (Karras et al., 2018, section 4.1).

Weights are stored with unit variance and scaled by 1/√fan_in as they are used.
"""

import math

import torch
from torch import Tensor, nn

from sgan_lightning.nn.activation import activate, bias_act, is_fused, limit
from sgan_lightning.nn.convolution import conv_resample
from sgan_lightning.nn.resampling import lowpass

RELU_GAIN = math.sqrt(2)


def normalize(x: Tensor) -> Tensor:
    """Scale each latent, or each pixel's features, to mean square 1."""
    return x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt()


def minibatch_stddev(x: Tensor, group_size: int | None, features: int = 1) -> Tensor:
    """Append channels that hold each group of images' variation (Karras et al., 2018, section 3)."""
    count, channels, height, width = x.shape
    group = min(group_size or count, count)
    grouped = x.reshape(group, -1, features, channels // features, height, width)
    deviation = ((grouped - grouped.mean(0)).square().mean(0) + 1e-8).sqrt().mean((2, 3, 4))
    maps = deviation.repeat(group, 1)[:, :, None, None].expand(-1, -1, height, width)
    return torch.cat([x, maps], 1).contiguous(memory_format=torch.channels_last)


def conv_weight(out_channels: int, in_channels: int, kernel: int) -> nn.Parameter:
    weight = torch.randn(out_channels, in_channels, kernel, kernel)
    return nn.Parameter(weight.contiguous(memory_format=torch.channels_last))


class Dense(nn.Module):
    """m · (Wx/√in + b), then √2 · leaky ReLU if `activation`; m slows the layer's learning."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        activation: bool = False,
        lr_multiplier: float = 1,
        bias_init: float = 0,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_features, in_features) / lr_multiplier)
        self.bias = nn.Parameter(torch.full([out_features], bias_init / lr_multiplier))
        self.activation = activation
        self.bias_gain = lr_multiplier * (RELU_GAIN if activation else 1)
        self.weight_gain = self.bias_gain / math.sqrt(in_features)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.addmm(self.bias, x, self.weight.T, beta=self.bias_gain, alpha=self.weight_gain)
        return activate(x) if self.activation else x


class Conv(nn.Module):
    """gain · clamp(√2 · leaky ReLU(conv(x)/√fan_in + b)), or without `activation` the convolution."""

    f: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int,
        *,
        activation: bool = True,
        bias: bool = True,
        up: int = 1,
        down: int = 1,
        gain: float = 1,
        clamp: float | None = None,
    ) -> None:
        super().__init__()
        self.weight = conv_weight(out_channels, in_channels, kernel)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.register_buffer("f", None if up == down == 1 else lowpass(), persistent=False)
        self.activation, self.up, self.down = activation, up, down
        self.bias_gain = gain * (RELU_GAIN if activation else 1)
        self.weight_gain = self.bias_gain / math.sqrt(in_channels * kernel**2)
        self.clamp = None if clamp is None else clamp * gain

    def forward(self, x: Tensor) -> Tensor:
        weight = (self.weight * self.weight_gain).to(x.dtype)
        bias = None if self.bias is None else self.bias * self.bias_gain
        if is_fused(x):  # cuDNN would take a pass of its own for the bias
            x = conv_resample(x, weight, f=self.f, up=self.up, down=self.down)
            return bias_act(x, bias, activation=self.activation, clamp=self.clamp)
        bias = None if bias is None else bias.to(x.dtype)
        x = conv_resample(x, weight, bias, f=self.f, up=self.up, down=self.down)
        return activate(x, self.clamp) if self.activation else limit(x, self.clamp)
