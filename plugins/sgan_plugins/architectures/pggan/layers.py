"""The equalised layers of Progressive GAN and StyleGAN, and the shortcuts that fade in around their blocks.

The layers differ from their successors' in two ways: the gain of √2 scales the weights but not the biases,
and resampling repeats or averages 2×2 pixels.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from sgan_lightning import nn
from sgan_lightning.interfaces import Clock, Growable, Scheduled, Stage, guarded, value_at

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


@dataclass(frozen=True)
class ResidualFade:
    """A block's shortcut is off for `start_kimg`, then rises linearly to full weight over `fade_kimg`."""

    start_kimg: Scheduled = 0
    fade_kimg: Scheduled = 0

    def weight(self, resolution: int, stage: Stage) -> float:
        """Return β for the block at `resolution`. Only the newest block is still on its way to 1."""
        if resolution < stage.resolution:
            return 1
        clock = Clock(resolution=resolution)
        elapsed, length = stage.kimg - value_at(self.start_kimg, clock), value_at(self.fade_kimg, clock)
        if elapsed >= length:
            return 1
        return elapsed / length if elapsed > 0 else 0


class Shortcut(Conv):
    """A bare 1×1 convolution round a block."""

    def __init__(self, in_channels: int, out_channels: int, *, up: int = 1, down: int = 1) -> None:
        super().__init__(in_channels, out_channels, 1, activation=False, bias=False, up=up, down=down)

    def join(self, x: Tensor, y: Tensor, network: Growable, weight: Callable[[Stage], float]) -> Tensor:
        """Return (y + β · shortcut(x))/√(1 + β²), which keeps the variance of the block's output y."""
        if guarded(lambda _: weight(network.stage) == 0, Clock()):
            return y
        if (beta := network.fade(y, weight)) is None:
            return (y + self(x)) * math.sqrt(0.5)
        return y.addcmul(self(x), beta) * (1 + beta.square()).rsqrt()
