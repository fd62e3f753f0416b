"""Shortcuts that fade in on a schedule of their own, some time after their block is added."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sgan_lightning.interfaces import Clock, Growable, Scheduled, Stage, value_at
from sgan_lightning.interfaces.replay import guarded
from sgan_plugins.architectures.pggan.layers import Conv


@dataclass(frozen=True)
class ResidualFade:
    """A block's shortcut is off for `start_kimg`, then rises linearly to full weight over `fade_kimg`."""

    start_kimg: Scheduled = 0
    fade_kimg: Scheduled = 0

    def weight(self, resolution: int, stage: Stage) -> float:
        """β of the block at `resolution`. Only the newest block is still on its way to 1."""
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
        """(y + β · shortcut(x))/√(1 + β²), which keeps the variance of the block's output y."""
        if guarded(lambda _: weight(network.stage) == 0, Clock()):
            return y
        if (beta := network.fade(y, weight)) is None:
            return (y + self(x)) * math.sqrt(0.5)
        return y.addcmul(self(x), beta) * (1 + beta.square()).rsqrt()
