"""The names of the 18 transforms, and the paper's sets of them."""

from collections.abc import Mapping
from typing import Literal, TypeAlias, get_args

from sgan_lightning.errors import UserError, suggest

Blit: TypeAlias = Literal["xflip", "rotate90", "xint"]
Geometric: TypeAlias = Literal["scale", "rotate", "aniso", "xfrac"]
Color: TypeAlias = Literal["brightness", "contrast", "lumaflip", "hue", "saturation"]
Band: TypeAlias = Literal["band0", "band1", "band2", "band3"]
Transform: TypeAlias = Literal[Blit, Geometric, Color, Band, "noise", "cutout"]
Preset: TypeAlias = Literal[
    "blit", "geom", "color", "filter", "noise", "cutout", "bg", "bgc", "bgcf", "bgcfn", "bgcfnc"
]

BLIT, GEOMETRIC, COLOR, BANDS = (get_args(group) for group in (Blit, Geometric, Color, Band))
PRESETS: dict[str, tuple[str, ...]] = {
    "blit": BLIT,
    "geom": GEOMETRIC,
    "color": COLOR,
    "filter": BANDS,
    "noise": ("noise",),
    "cutout": ("cutout",),
    "bg": BLIT + GEOMETRIC,
    "bgc": BLIT + GEOMETRIC + COLOR,
    "bgcf": BLIT + GEOMETRIC + COLOR + BANDS,
    "bgcfn": (*BLIT, *GEOMETRIC, *COLOR, *BANDS, "noise"),
    "bgcfnc": get_args(Transform),
}


def multipliers(transforms: Preset | Mapping[Transform, float] | None) -> dict[str, float]:
    """The transforms in use, each with the factor that turns p into its own probability."""
    if isinstance(transforms, str):
        if transforms not in PRESETS:
            raise UserError(f"ADA has no preset '{transforms}'. {suggest(transforms, PRESETS)}")
        return dict.fromkeys(PRESETS[transforms], 1.0)
    transforms = transforms or {}
    for name in transforms:
        if name not in get_args(Transform):
            raise UserError(f"ADA has no transform '{name}'. {suggest(name, get_args(Transform))}")
    return {name: multiplier for name, multiplier in transforms.items() if multiplier}
