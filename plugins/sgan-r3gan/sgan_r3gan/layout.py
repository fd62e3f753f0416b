"""From the settings that both networks share to the shape of each resolution."""

from dataclasses import dataclass
from typing import TypeAlias

from pydantic import PositiveInt

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec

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


def plan(
    spec: ImageSpec,
    *,
    channel_base: int,
    channel_max: int,
    channel_min: int,
    widths: PerLevel | None,
    blocks: PerLevel,
    expansion: int,
    group_width: PerLevel,
    half_resolutions: int,
) -> list[Level]:
    """The levels from the lowest resolution up."""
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
    return [
        Level(width, width * expansion, min(group, width * expansion), count, half=index >= first_half)
        for index, (width, group, count) in enumerate(rows)
    ]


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
