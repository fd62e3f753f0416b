"""StyleGAN's discriminator: Progressive GAN's, with bilinear downsampling (Karras et al., 2019)."""

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import ImageSpec, Judgement
from sgan_lightning.nn import blur, lowpass
from sgan_plugins.architectures.pggan.growing import GrowingDiscriminator, Sizes
from sgan_plugins.architectures.pggan.layers import BLUR, Conv


class Block(nn.Module):
    """Halves the resolution."""

    f: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv0 = Conv(in_channels, in_channels, 3)
        self.conv1 = Conv(in_channels, out_channels, 3, down=2)
        self.register_buffer("f", lowpass(BLUR), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv1(blur(self.conv0(x), self.f))


class StyleGANDiscriminator(GrowingDiscriminator):
    """StyleGAN's discriminator. It has an output for each class, and the label picks one.

    Args:
        channel_base: A block at resolution r has channel_base / r channels.
        channel_max: No block has more channels than this.
        channel_min: No layer has fewer channels than this.
        group_size: How many images the minibatch standard deviation is taken over; 1 removes that layer.
        freeze_layers: How many layers, from the image inwards, do not learn (Mo et al., 2020).
        half_resolutions: How many of a stage's highest resolutions use bfloat16 on a GPU that has it.
    """

    judges_together = True
    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        channel_base: PositiveInt = 16384,
        channel_max: PositiveInt = 512,
        channel_min: PositiveInt = 1,
        group_size: PositiveInt = 4,
        freeze_layers: NonNegativeInt = 0,
        half_resolutions: NonNegativeInt = 4,
    ) -> None:
        sizes = Sizes(channel_base, channel_max, channel_min, half_resolutions)
        super().__init__(spec, Block, spec.num_classes or 1, sizes, group_size, freeze_layers)

    def read(self, outputs: Tensor, labels: Tensor, features: Tensor) -> Judgement:
        logits = (outputs * labels).sum(1, keepdim=True) if self.spec.classes else outputs
        return Judgement({"image": logits}, features=features)
