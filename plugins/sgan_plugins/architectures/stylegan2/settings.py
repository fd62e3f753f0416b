"""What StyleGAN2's two networks have in common."""

from typing import Annotated, Literal, TypeAlias

from pydantic import PositiveInt

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Derived, ImageSpec

Architecture: TypeAlias = Literal["skip", "residual", "plain"]
ChannelBase: TypeAlias = Annotated[
    PositiveInt, Derived(lambda spec, batch: 32768 if spec.resolution >= 512 else 16384)
]


def pyramid(spec: ImageSpec, first: int | None = None) -> list[int]:
    """The blocks' resolutions, from `first` or else from the smallest grid that the images allow."""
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
    """The channels of each block, from the lowest resolution up."""
    return {each: min(max(channel_base // each, channel_min), channel_max) for each in pyramid(spec, first)}


def is_half(spec: ImageSpec, resolution: int, half_resolutions: int, first: int | None = None) -> bool:
    return resolution > max(spec.resolution >> half_resolutions, pyramid(spec, first)[0])
