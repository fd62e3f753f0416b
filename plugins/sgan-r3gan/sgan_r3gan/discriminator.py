"""R3GAN's discriminator (Huang et al., 2024, config E)."""

from itertools import pairwise

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Discriminator, ImageSpec, Judgement
from sgan_lightning.nn import downsample, lowpass
from sgan_r3gan.layers import Blocks, Conv, Linear, change_width, initial_weight
from sgan_r3gan.layout import PerLevel, plan


class R3GANDiscriminator(Discriminator):
    """R3GAN's discriminator: the generator in reverse, conditioned by projection. It judges each image alone.

    Args:
        embedding_dim: Features of the class embedding; null is the lowest resolution's width.
        channel_base: The width at resolution r is channel_base / r.
        channel_max: The greatest width.
        channel_min: The least width.
        widths: Replaces those three: one width, or a list from the lowest resolution up.
        blocks: Residual blocks at each resolution: one number, or such a list.
        expansion: How many times wider a block is inside.
        group_width: Channels in each group of a 3×3 convolution: one number, or such a list.
        half_resolutions: How many of the highest resolutions use bfloat16 on a GPU that has it.
    """

    f: Tensor
    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        embedding_dim: PositiveInt | None = None,
        channel_base: PositiveInt = 24576,
        channel_max: PositiveInt = 768,
        channel_min: PositiveInt = 1,
        widths: PerLevel | None = None,
        blocks: PerLevel = 2,
        expansion: PositiveInt = 2,
        group_width: PerLevel = 16,
        half_resolutions: NonNegativeInt = 4,
    ) -> None:
        super().__init__(spec)
        levels = plan(
            spec,
            channel_base=channel_base,
            channel_max=channel_max,
            channel_min=channel_min,
            widths=widths,
            blocks=blocks,
            expansion=expansion,
            group_width=group_width,
            half_resolutions=half_resolutions,
        )[::-1]
        depth, width = sum(level.blocks for level in levels), levels[-1].width
        outputs = (embedding_dim or width) if spec.classes else 1
        self.from_image = Conv(spec.channels, levels[0].width)
        self.levels = nn.ModuleList(Blocks(level, depth) for level in levels)
        self.transitions = nn.ModuleList(
            change_width(high.width, low.width) for high, low in pairwise(levels)
        )
        self.basis = initial_weight(width, *spec.size_at(spec.pyramid()[0]))
        self.out = Linear(width, outputs)
        self.embedding = Linear(spec.num_classes, outputs, gain=outputs**-0.5) if spec.classes else None
        self.register_buffer("f", lowpass(), persistent=False)

    def forward(self, images: Tensor, labels: Tensor) -> Judgement:
        highest, *lower = self.levels
        x = highest(self.from_image(images))
        for transition, blocks in zip(self.transitions, lower, strict=True):
            x = blocks(transition(downsample(x, self.f)))
        features = (x * self.basis).sum((2, 3))  # a depthwise convolution as large as the map
        logits = self.out(features)
        if self.embedding is not None:
            logits = (logits * self.embedding(labels)).sum(1, keepdim=True)
        return Judgement({"image": logits}, features=features)
