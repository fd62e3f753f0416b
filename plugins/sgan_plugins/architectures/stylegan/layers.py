"""StyleGAN's synthesis layers (Karras et al., 2019, figure 1b)."""

import math

import torch
from torch import Tensor, nn

from sgan_lightning.interfaces import Noise
from sgan_lightning.nn import activate, blur, conv_resample, lowpass
from sgan_lightning.nn.layers import conv_weight
from sgan_plugins.architectures.pggan.layers import Dense

BLUR = (1, 2, 1)  # after repeating pixels, this makes the resampling bilinear


def adain(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Give each map of x [N, C, H, W] the deviation `scale` and the mean `shift`, both [N, C] (eq. 1)."""
    x = x - x.mean((2, 3), keepdim=True)
    gain = scale * (x.square().mean((2, 3)) + 1e-8).rsqrt()
    return (x * gain.to(x.dtype)[:, :, None, None]).add_(shift.to(x.dtype)[:, :, None, None])


class StyledLayer(nn.Module):
    """What follows every convolution, and the constant: noise, bias, activation and AdaIN."""

    noise_const: Tensor

    def __init__(self, channels: int, w_dim: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.noise_strength = nn.Parameter(torch.zeros(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.affine = Dense(w_dim, 2 * channels, activation=False)
        self.register_buffer("noise_const", torch.randn(size))

    def style(self, x: Tensor, w: Tensor, noise: Noise) -> Tensor:
        x = x + self.bias.to(x.dtype)[:, None, None]
        if noise != "none":
            field = self.noise_const
            if noise == "random":
                field = torch.randn(x.shape[0], 1, *field.shape, device=field.device, dtype=field.dtype)
            x = x.addcmul_(field.to(x.dtype), self.noise_strength.to(x.dtype)[:, None, None])
        scale, shift = self.affine(w).chunk(2, 1)
        return adain(activate(x), 1 + scale, shift)


class StyledConstant(StyledLayer):
    """The learned tensor that synthesis starts from."""

    def __init__(self, channels: int, w_dim: int, size: tuple[int, int]) -> None:
        super().__init__(channels, w_dim, size)
        self.const = nn.Parameter(torch.ones(channels, *size))

    def forward(self, x: None, w: Tensor, noise: Noise) -> Tensor:
        batch = self.const.expand(w.shape[0], -1, -1, -1)
        return self.style(batch.contiguous(memory_format=torch.channels_last), w, noise)


class StyledConv(StyledLayer):
    """A 3×3 convolution to `size`. Going up it doubles the image, applies the flipped kernel and blurs."""

    box: Tensor
    f: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, w_dim: int, size: tuple[int, int], *, up: int = 1
    ) -> None:
        super().__init__(out_channels, w_dim, size)
        self.weight = conv_weight(out_channels, in_channels, 3)
        self.register_buffer("box", lowpass((1, 1)), persistent=False)
        self.register_buffer("f", lowpass(BLUR), persistent=False)
        self.gain, self.up = math.sqrt(2 / (9 * in_channels)), up

    def forward(self, x: Tensor, w: Tensor, noise: Noise) -> Tensor:
        x = conv_resample(x, (self.weight * self.gain).to(x.dtype), f=self.box, up=self.up)
        return self.style(blur(x, self.f) if self.up > 1 else x, w, noise)
