"""R3GAN's generator (Huang et al., 2024, config E)."""

from itertools import pairwise
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Generator, ImageSpec
from sgan_lightning.nn import upsample
from sgan_r3gan.layers import Blocks, Conv, Linear, change_width
from sgan_r3gan.layout import ResidualNetwork


class R3GANGenerator(Generator, ResidualNetwork):
    """R3GAN's generator: a basis scaled by the latent, then residual blocks. It has no W and no noise.

    Args:
        z_dim: How many numbers a latent has.
        embedding_dim: How many numbers a class's embedding has. With null it has z_dim.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        z_dim: PositiveInt = 64,
        embedding_dim: PositiveInt | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(spec, **settings)
        levels, embedded = self.plan, embedding_dim or z_dim
        self.z_dim = z_dim
        self.embedding = Linear(spec.num_classes, embedded) if spec.classes else None
        self.scales = Linear(z_dim + (embedded if spec.classes else 0), levels[0].width)
        self.basis = nn.Parameter(torch.randn(levels[0].width, *spec.size_at(spec.pyramid()[0])))
        self.levels = nn.ModuleList(Blocks(level, self.depth) for level in levels)
        self.transitions = nn.ModuleList(
            change_width(low.width, high.width) for low, high in pairwise(levels)
        )
        self.to_image = Conv(levels[-1].width, spec.channels)

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        if self.embedding is not None:
            z = torch.cat([z, self.embedding(labels)], 1)
        lowest, *higher = self.levels
        x = lowest(self.basis * self.scales(z)[:, :, None, None])
        for transition, blocks in zip(self.transitions, higher, strict=True):
            x = blocks(upsample(transition(x), self.f))
        return self.to_image(x).to(self.basis.dtype)
