"""Turns the settings that most of the networks share into their blocks' sizes, widths and precision."""

from collections.abc import Iterable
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


def pyramid(spec: ImageSpec, first: int | None = None) -> list[int]:
    """List the blocks' resolutions, from `first` or else from the smallest grid that the images allow."""
    if first is None:
        return spec.pyramid()
    factor = spec.resolution // first
    if first * factor != spec.resolution or spec.height % factor or spec.width % factor:
        raise UserError(
            f"No grid at first_resolution={first} doubles to {spec.height}×{spec.width} images. "
            "Set first_resolution=null in the generator and the discriminator."
        )
    return [first << level for level in range(factor.bit_length())]


def widths(
    spec: ImageSpec, channel_base: int, channel_max: int, channel_min: int = 1, first: int | None = None
) -> dict[int, int]:
    """Return the number of channels in each block by its resolution, from the lowest resolution up."""
    return {each: min(max(channel_base // each, channel_min), channel_max) for each in pyramid(spec, first)}


def is_half(spec: ImageSpec, resolution: int, half_resolutions: int, first: int | None = None) -> bool:
    """Whether the block at this resolution may use half precision. The first block never does."""
    return resolution > max(spec.resolution >> half_resolutions, pyramid(spec, first)[0])


def freeze_first(count: int, modules: Iterable[nn.Module]) -> None:
    """Keep the first `count` convolutions among these modules from learning (FreezeD; Mo et al., 2020)."""
    layers = [layer for layer in modules if isinstance(layer, Conv)]
    if count > len(layers):
        raise UserError(f"discriminator.freeze_layers is {count}, but only {len(layers)} can be frozen.")
    for layer in layers[:count]:
        layer.requires_grad_(False)
