"""Progressive GAN's discriminator (Karras et al., 2018, table 2)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.interfaces import ImageSpec, Judgement
from sgan_plugins.architectures.pggan.growing import FadingShortcuts, GrowingDiscriminator
from sgan_plugins.architectures.pggan.layers import Conv
from sgan_plugins.architectures.stylegan2.settings import Level


class Block(nn.Module):
    """Halves the resolution. Layers are declared in the order in which FreezeD counts them."""

    def __init__(self, level: Level, fused_scale: bool, residual: bool) -> None:
        super().__init__()
        channels, below = level.channels, level.below
        self.conv0 = Conv(channels, channels, 3)
        self.conv1 = Conv(channels, below, 3, down=2 if fused_scale else 1)
        self.skip = Conv(channels, below, 1, activation=False, bias=False, down=2) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv1(self.conv0(x))
        return F.avg_pool2d(y, 2) if self.conv1.down == 1 else y


class ProgressiveDiscriminator(GrowingDiscriminator, FadingShortcuts):
    """Progressive GAN's critic. It is not shown labels, but predicts them (Odena et al., 2017).

    Args:
        fused_scale: Average before a block's last activation, which is cheaper; false averages after it.
    """

    judges_together = True
    replayable = True

    def __init__(self, spec: ImageSpec, *, fused_scale: bool = True, **settings: Any) -> None:
        outputs = 1 + spec.num_classes
        super().__init__(spec, lambda level: Block(level, fused_scale, self.residual), outputs, **settings)
        self.classifies = bool(spec.classes)

    def read(self, outputs: Tensor, labels: Tensor, features: Tensor) -> Judgement:
        return Judgement({"image": outputs[:, :1]}, outputs[:, 1:] if self.classifies else None, features)
