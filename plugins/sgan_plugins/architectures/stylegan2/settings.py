"""Turns the settings that most of the networks share into their blocks' sizes, widths and precision."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from pydantic import PositiveInt
from torch import nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Derived, ImageSpec
from sgan_lightning.nn import Conv

Architecture: TypeAlias = Literal["skip", "residual", "plain"]
ChannelBase: TypeAlias = Annotated[
    PositiveInt, Derived(lambda spec, batch: 32768 if spec.resolution >= 512 else 16384)
]


@dataclass(frozen=True)
class Level:
    """The plan of a network's block at one resolution."""

    spec: ImageSpec
    resolution: int
    channels: int
    below: int  # the channels at the resolution below, or 0 in the lowest block
    half: bool  # whether it may use half precision, which the lowest block never does

    @property
    def size(self) -> tuple[int, int]:
        return self.spec.size_at(self.resolution)

    @property
    def is_highest(self) -> bool:
        return self.resolution == self.spec.resolution


def plan_levels(
    spec: ImageSpec, base: int, most: int, least: int, half_resolutions: int, first: int | None = None
) -> list[Level]:
    """Plan the blocks from the lowest up. One at resolution r has base / r channels, within the limits."""
    levels, below = [], 0
    for resolution in spec.pyramid() if first is None else _pyramid_from(first, spec):
        channels = min(max(base // resolution, least), most)
        half = bool(below) and resolution > spec.resolution >> half_resolutions
        levels.append(Level(spec, resolution, channels, below, half))
        below = channels
    return levels


def _pyramid_from(first: int, spec: ImageSpec) -> list[int]:
    factor = spec.resolution // first
    if first * factor != spec.resolution or spec.height % factor or spec.width % factor:
        raise UserError(
            f"No grid at first_resolution={first} doubles to {spec.height}×{spec.width} images. "
            "Set first_resolution=null in the generator and the discriminator."
        )
    return [first << level for level in range(factor.bit_length())]


def freeze_first(count: int, modules: Iterable[nn.Module]) -> None:
    """Keep the first `count` convolutions among these modules from learning (FreezeD; Mo et al., 2020)."""
    layers = [layer for layer in modules if isinstance(layer, Conv)]
    if count > len(layers):
        raise UserError(f"discriminator.freeze_layers is {count}, but only {len(layers)} can be frozen.")
    for layer in layers[:count]:
        layer.requires_grad_(False)
