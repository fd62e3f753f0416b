"""StyleGAN's discriminator: Progressive GAN's, with bilinear downsampling (Karras et al., 2019)."""

from typing import Any

from torch import Tensor, nn

from sgan_lightning.interfaces import ImageSpec, Judgement
from sgan_lightning.nn import blur, lowpass
from sgan_plugins.architectures.pggan.growing import GrowingDiscriminator
from sgan_plugins.architectures.pggan.layers import BLUR, Conv
from sgan_plugins.architectures.stylegan2.settings import Level


class Block(nn.Module):
    """Halves the resolution."""

    f: Tensor

    def __init__(self, level: Level) -> None:
        super().__init__()
        self.conv0 = Conv(level.channels, level.channels, 3)
        self.conv1 = Conv(level.channels, level.below, 3, down=2)
        self.register_buffer("f", lowpass(BLUR), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv1(blur(self.conv0(x), self.f))


class StyleGANDiscriminator(GrowingDiscriminator):
    """StyleGAN's discriminator. It has an output for each class, and the label picks one."""

    judges_together = True
    replayable = True

    def __init__(self, spec: ImageSpec, **settings: Any) -> None:
        super().__init__(spec, Block, spec.num_classes or 1, **settings)

    def read(self, outputs: Tensor, labels: Tensor, features: Tensor) -> Judgement:
        logits = (outputs * labels).sum(1, keepdim=True) if self.spec.classes else outputs
        return Judgement({"image": logits}, features=features)
