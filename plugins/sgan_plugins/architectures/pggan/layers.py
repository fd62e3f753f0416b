"""The equalised layers of Progressive GAN and StyleGAN.

They differ from their successors' in two ways: the gain of √2 scales the weights but not the biases,
and resampling repeats or averages 2×2 pixels.
"""

from typing import Any

from sgan_lightning import nn

BLUR = (1, 2, 1)  # StyleGAN's filter: after repeating pixels, it makes the resampling bilinear


class Dense(nn.Dense):
    """leaky ReLU(m · (√2 · Wx/√in + b)), or without `activation` m · (Wx/√in + b)."""

    def __init__(
        self, in_features: int, out_features: int, *, activation: bool = True, lr_multiplier: float = 1
    ) -> None:
        super().__init__(in_features, out_features, activation=activation, lr_multiplier=lr_multiplier)
        self.bias_gain = lr_multiplier


class Conv(nn.Conv):
    """leaky ReLU(√2 · conv(x)/√fan_in + b), or without `activation` conv(x)/√fan_in + b.

    `up` doubles the image and then applies the flipped kernel; `down` averages before the bias.
    Either way the convolution itself runs at the lower resolution.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel: int, **options: Any) -> None:
        super().__init__(in_channels, out_channels, kernel, **options)
        self.bias_gain = 1
        if self.f is not None:
            self.f = nn.lowpass((1, 1))
