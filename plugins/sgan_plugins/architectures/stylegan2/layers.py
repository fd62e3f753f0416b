"""StyleGAN2's style blocks (Karras et al., 2020, figure 2d)."""

import math

import torch
from torch import Tensor, nn

from sgan_lightning.interfaces import Noise
from sgan_lightning.nn import Dense, lowpass, modulated_conv2d
from sgan_lightning.nn.activation import limit
from sgan_lightning.nn.layers import RELU_GAIN, conv_weight


class StyledConv(nn.Module):
    """A demodulated 3×3 convolution, then noise, bias and activation. `size` is that of the output."""

    f: Tensor
    noise_const: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        w_dim: int,
        size: tuple[int, int],
        *,
        up: int = 1,
        gain: float = 1,
        clamp: float | None = None,
    ) -> None:
        super().__init__()
        self.affine = Dense(w_dim, in_channels, bias_init=1)
        self.weight = conv_weight(out_channels, in_channels, 3)
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.noise_strength = nn.Parameter(torch.zeros([]))
        self.register_buffer("noise_const", torch.randn(size))
        self.register_buffer("f", lowpass(), persistent=False)
        self.up, self.gain = up, gain * RELU_GAIN
        self.clamp = None if clamp is None else clamp * gain

    def forward(self, x: Tensor, w: Tensor, noise: Noise) -> Tensor:
        scaled_noise = None
        if noise != "none":
            field = self.noise_const
            if noise == "random":
                field = torch.randn(len(x), 1, *field.shape, device=field.device, dtype=field.dtype)
            scaled_noise = field * (self.noise_strength * self.gain)
        return modulated_conv2d(
            x,
            self.weight,
            self.affine(w),
            gain=self.gain,
            noise=scaled_noise,
            bias=self.bias * self.gain,
            activation=True,
            clamp=self.clamp,
            f=self.f,
            up=self.up,
        )


class ToRGB(nn.Module):
    """A modulated 1×1 convolution to the image's channels, with no demodulation or activation."""

    def __init__(
        self, in_channels: int, out_channels: int, w_dim: int, *, clamp: float | None = None
    ) -> None:
        super().__init__()
        self.affine = Dense(w_dim, in_channels, bias_init=1)
        self.weight = conv_weight(out_channels, in_channels, 1)
        self.bias = nn.Parameter(torch.zeros(out_channels))
        self.gain = 1 / math.sqrt(in_channels)
        self.clamp = clamp

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        x = modulated_conv2d(x, self.weight, self.affine(w), demodulate=False, gain=self.gain)
        return limit(x.to(self.bias.dtype) + self.bias[:, None, None], self.clamp)
