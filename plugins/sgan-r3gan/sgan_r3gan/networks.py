"""R3GAN's generator and discriminator (Huang et al., 2024, config E)."""

from itertools import pairwise
from typing import Any, TypeAlias

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Discriminator, Generator, ImageSpec, Judgement, Network
from sgan_lightning.nn import downsample, lowpass, upsample
from sgan_r3gan.layers import Blocks, Conv, Level, Linear, change_width, initial_weight

PerLevel: TypeAlias = PositiveInt | tuple[PositiveInt, ...]  # one for all, or a list from the lowest up


class ResidualNetwork(Network):
    """Plans the levels of either network, from the lowest resolution up.

    Args:
        widths: Gives the widths outright, as one number or a list from the lowest resolution up.
        blocks: How many residual blocks each resolution has, as one number or such a list.
        expansion: How many times wider a block is inside.
        group_width: How many channels a group of a 3×3 convolution has, as one number or such a list.
        half_resolutions: How many of the highest resolutions use bfloat16 on a GPU that has it.
    """

    f: Tensor

    def __init__(
        self,
        spec: ImageSpec,
        *,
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
        resolutions = spec.pyramid()
        if widths is None:
            widths = tuple(min(max(channel_base // side, channel_min), channel_max) for side in resolutions)
        rows = zip(
            _spread("widths", widths, resolutions),
            _spread("group_width", group_width, resolutions),
            _spread("blocks", blocks, resolutions),
            strict=True,
        )
        first_half = max(len(resolutions) - half_resolutions, 1)
        self.plan = [
            Level(width, width * expansion, min(group, width * expansion), count, half=index >= first_half)
            for index, (width, group, count) in enumerate(rows)
        ]
        self.depth = sum(level.blocks for level in self.plan)
        self.register_buffer("f", lowpass(), persistent=False)


def _spread(name: str, setting: PerLevel, resolutions: list[int]) -> tuple[int, ...]:
    if isinstance(setting, int):
        return (setting,) * len(resolutions)
    if len(setting) != len(resolutions):
        raise UserError(
            f"R3GAN's {name} lists {len(setting)} values, but these images have {len(resolutions)} "
            f"resolutions: {resolutions}. Set generator.{name} and discriminator.{name} to a value for "
            "each, or one for all. When fine-tuning, they default to the model's."
        )
    return setting


class R3GANGenerator(Generator, ResidualNetwork):
    """R3GAN's generator: a basis scaled by the latent, then residual blocks. It has no W and no noise.

    Args:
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
