"""R3GAN's generator (Huang et al., 2024, config E)."""

from itertools import pairwise

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgan_lightning.interfaces import Generator, ImageSpec
from sgan_lightning.nn import lowpass, upsample
from sgan_r3gan.layers import Blocks, Conv, Linear, change_width
from sgan_r3gan.layout import PerLevel, plan


class R3GANGenerator(Generator):
    """R3GAN's generator: a basis scaled by the latent, then residual blocks. It has no W and no noise.

    Args:
        z_dim: Features of the latent.
        embedding_dim: Features of the class embedding that joins it; null is z_dim.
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
        z_dim: PositiveInt = 64,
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
        )
        depth, embedded = sum(level.blocks for level in levels), embedding_dim or z_dim
        self.z_dim = z_dim
        self.embedding = Linear(spec.num_classes, embedded) if spec.classes else None
        self.scales = Linear(z_dim + (embedded if spec.classes else 0), levels[0].width)
        self.basis = nn.Parameter(torch.randn(levels[0].width, *spec.size_at(spec.pyramid()[0])))
        self.levels = nn.ModuleList(Blocks(level, depth) for level in levels)
        self.transitions = nn.ModuleList(
            change_width(low.width, high.width) for low, high in pairwise(levels)
        )
        self.to_image = Conv(levels[-1].width, spec.channels)
        self.register_buffer("f", lowpass(), persistent=False)

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        if self.embedding is not None:
            z = torch.cat([z, self.embedding(labels)], 1)
        lowest, *higher = self.levels
        x = lowest(self.basis * self.scales(z)[:, :, None, None])
        for transition, blocks in zip(self.transitions, higher, strict=True):
            x = blocks(upsample(transition(x), self.f))
        return self.to_image(x).to(self.basis.dtype)
