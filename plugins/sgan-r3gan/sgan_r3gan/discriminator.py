"""R3GAN's discriminator (Huang et al., 2024, config E)."""

from itertools import pairwise
from typing import Any

from pydantic import PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Discriminator, ImageSpec, Judgement
from sgan_lightning.nn import downsample
from sgan_r3gan.layers import Blocks, Conv, Linear, change_width, initial_weight
from sgan_r3gan.layout import ResidualNetwork


class R3GANDiscriminator(Discriminator, ResidualNetwork):
    """R3GAN's discriminator: the generator in reverse, conditioned by projection. It judges each image alone.

    Args:
        embedding_dim: How many numbers a class's embedding has. With null it is the lowest level's width.
    """

    replayable = True

    def __init__(self, spec: ImageSpec, *, embedding_dim: PositiveInt | None = None, **settings: Any) -> None:
        super().__init__(spec, **settings)
        levels = self.plan[::-1]
        width = levels[-1].width
        outputs = (embedding_dim or width) if spec.classes else 1
        self.from_image = Conv(spec.channels, levels[0].width)
        self.levels = nn.ModuleList(Blocks(level, self.depth) for level in levels)
        self.transitions = nn.ModuleList(
            change_width(high.width, low.width) for high, low in pairwise(levels)
        )
        self.basis = initial_weight(width, *spec.size_at(spec.pyramid()[0]))
        self.out = Linear(width, outputs)
        self.embedding = Linear(spec.num_classes, outputs, gain=outputs**-0.5) if spec.classes else None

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
