"""Progressive GAN's discriminator (Karras et al., 2018, table 2)."""

from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.interfaces import ImageSpec, Judgement, Scheduled
from sgan_plugins.architectures.pggan.growing import GrowingDiscriminator
from sgan_plugins.architectures.pggan.layers import Conv, ResidualFade, Shortcut


class Block(nn.Module):
    """Halves the resolution. Layers are declared in the order in which FreezeD counts them."""

    def __init__(self, in_channels: int, out_channels: int, *, fused_scale: bool, residual: bool) -> None:
        super().__init__()
        self.conv0 = Conv(in_channels, in_channels, 3)
        self.conv1 = Conv(in_channels, out_channels, 3, down=2 if fused_scale else 1)
        self.skip = Shortcut(in_channels, out_channels, down=2) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv1(self.conv0(x))
        return F.avg_pool2d(y, 2) if self.conv1.down == 1 else y


class ProgressiveDiscriminator(GrowingDiscriminator):
    """Progressive GAN's critic. It is not shown labels, but predicts them (Odena et al., 2017).

    Args:
        fused_scale: Average before a block's last activation, which is cheaper; false averages after it.
        residual: Give each block a shortcut.
        residual_start_kimg: How many kimg after a block is added its shortcut begins to fade in.
        residual_fade_kimg: How many kimg a shortcut takes to fade in.
    """

    judges_together = True
    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        fused_scale: bool = True,
        residual: bool = False,
        residual_start_kimg: Scheduled = 0,
        residual_fade_kimg: Scheduled = 0,
        **settings: Any,
    ) -> None:
        block = partial(Block, fused_scale=fused_scale, residual=residual)
        super().__init__(spec, block, 1 + spec.num_classes, **settings)
        self.residual_fade = ResidualFade(residual_start_kimg, residual_fade_kimg)
        self.classifies = bool(spec.classes)

    @property
    def is_growing(self) -> bool:
        return super().is_growing or self.residual_fade.weight(self.spec.resolution, self.stage) < 1

    def halve(self, x: Tensor, resolution: int) -> Tensor:
        block = self.blocks[f"b{resolution}"]
        if not isinstance(block.skip, Shortcut):
            return block(x)
        return block.skip.join(x, block(x), self, partial(self.residual_fade.weight, resolution))

    def read(self, outputs: Tensor, labels: Tensor, features: Tensor) -> Judgement:
        return Judgement({"image": outputs[:, :1]}, outputs[:, 1:] if self.classifies else None, features)
