"""The settings that both networks share, and the shape of each resolution that follows from them."""

from dataclasses import dataclass
from typing import TypeAlias

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, Network
from sgan_lightning.nn import lowpass

PerLevel: TypeAlias = PositiveInt | tuple[PositiveInt, ...]  # one for all, or a list from the lowest up


@dataclass(frozen=True)
class Level:
    """The residual blocks of one resolution."""

    width: int
    inner_width: int
    group_width: int
    blocks: int
    half: bool

    def __post_init__(self) -> None:
        if self.inner_width % self.group_width:
            raise UserError(
                f"R3GAN's blocks of width {self.width} expand to {self.inner_width} channels, which do not "
                f"split into groups of {self.group_width}. Change group_width or the widths."
            )


class ResidualNetwork(Network):
    """Plans the levels of either network, from the lowest resolution up.

    Args:
        channel_base: The width at resolution r is channel_base / r.
        channel_max: No level is wider than this.
        channel_min: No level is narrower than this.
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
