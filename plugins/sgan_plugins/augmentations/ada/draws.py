"""The names of ADA's 18 transforms, and their random parameters (the paper's appendix B).

All the parameters of a batch are drawn at once, on the device.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Literal, NamedTuple, TypeAlias, get_args

import torch
from torch import Tensor

from sgan_lightning.errors import UserError, suggest
from sgan_lightning.interfaces import host_sync_is_free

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
    """Return the transforms in use, each with the factor that turns p into its own probability."""
    if isinstance(transforms, str):
        if transforms not in PRESETS:
            raise UserError(f"ADA has no preset '{transforms}'. {suggest(transforms, PRESETS)}")
        return dict.fromkeys(PRESETS[transforms], 1.0)
    transforms = transforms or {}
    for name in transforms:
        if name not in get_args(Transform):
            raise UserError(f"ADA has no transform '{name}'. {suggest(name, get_args(Transform))}")
    return {name: multiplier for name, multiplier in transforms.items() if multiplier}


class Distribution(NamedTuple):
    """Draws offset + scale · x, where x is uniform in [0, 1) or standard normal."""

    scale: float
    offset: float = 0
    normal: bool = False
    floored: bool = False


def distributions(height: int, width: int) -> dict[str, list[Distribution]]:
    """Describe each transform's parameters. Zeros give the identity, so a gate is a factor on them."""
    return {
        "xflip": [Distribution(2, floored=True)],
        "rotate90": [Distribution(4, floored=True)],
        "xint": [Distribution(side / 4, 0.5 - side / 8, floored=True) for side in (width, height)],
        "scale": [Distribution(0.2, normal=True)],  # in octaves, as every gain is
        "rotate": [Distribution(360, -180)] * 2,  # in degrees, before and after aniso
        "aniso": [Distribution(0.2, normal=True)],
        "xfrac": [Distribution(side / 8, normal=True) for side in (width, height)],
        "brightness": [Distribution(0.2, normal=True)],
        "contrast": [Distribution(0.5, normal=True)],
        "lumaflip": [Distribution(2, floored=True)],
        "hue": [Distribution(2 * math.pi, -math.pi)],
        "saturation": [Distribution(1, normal=True)],
        **{band: [Distribution(1, normal=True)] for band in BANDS},
        "noise": [Distribution(0.1, normal=True)],
        "cutout": [Distribution(0, 0.25), Distribution(1), Distribution(1)],  # its reach, and its centre
    }


class ParameterTable(NamedTuple):
    """The distributions as tensors, with a row for each parameter."""

    rows: dict[str, slice]
    gate: Tensor  # the row whose gate this one shares
    multiplier: Tensor
    root: Tensor  # 1/2 for the two rotations, so that p is the chance of at least one
    scale: Tensor
    offset: Tensor
    normal: Tensor
    floored: Tensor


@cache
@torch.inference_mode(False)
def tabulate(
    multipliers: tuple[tuple[str, float], ...], size: torch.Size, dtype: torch.dtype, device: torch.device
) -> ParameterTable:
    rows: dict[str, slice] = {}
    entries: list[tuple[float, ...]] = []
    for name, parameters in distributions(*size).items():
        rows[name] = slice(len(entries), len(entries) + len(parameters))
        for parameter in parameters:
            gate, root = (len(entries), 0.5) if name == "rotate" else (rows[name].start, 1)
            entries.append((gate, dict(multipliers).get(name, 0), root, *parameter))
    gates, *numbers, normal, floored = torch.tensor(entries, dtype=dtype, device=device).T[..., None]
    return ParameterTable(rows, gates[:, 0].long(), *numbers, normal.bool(), floored.bool())  # type: ignore[call-arg]


class Draws:
    """Holds one batch's parameters. `draws[transform]` has the shape [parameters, N]."""

    def __init__(self, images: Tensor, p: Tensor, multipliers: Mapping[str, float]) -> None:
        self.multipliers = multipliers
        self.table = table = tabulate(
            tuple(multipliers.items()), images.shape[2:], images.dtype, images.device
        )
        chance, uniform, normal = self.random_numbers((len(table.gate), len(images)), images.device)
        self.idle = host_sync_is_free(images) and p.item() == 0
        if self.idle:
            self.values = images.new_zeros(chance.shape)
            return
        gates = chance.index_select(0, table.gate) >= (1 - p * table.multiplier).relu() ** table.root
        values = torch.addcmul(table.offset, table.scale, normal.where(table.normal, uniform))
        self.values = values.floor().where(table.floored, values) * gates

    def __getitem__(self, transform: str) -> Tensor:
        return self.values[self.table.rows[transform]]

    def uses(self, transforms: Iterable[str]) -> bool:
        return not self.idle and not self.multipliers.keys().isdisjoint(transforms)

    def random_numbers(self, shape: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Draw uniform numbers for the gates, then uniform and normal ones for the parameters."""
        chance, uniform = torch.rand(2, *shape, dtype=torch.float32, device=device).unbind()
        return chance, uniform, torch.randn(shape, dtype=torch.float32, device=device)

    def white_noise(self, images: Tensor) -> Tensor:
        return torch.randn(images.shape, dtype=images.dtype, device=images.device)


def apply_to(chosen: Tensor, transform: Callable[..., Tensor], images: Tensor, *parameters: Tensor) -> Tensor:
    """Transform the images marked in `chosen` with their rows of `parameters`. A CPU skips the others."""
    if not host_sync_is_free(images):
        return transform(images, *parameters).where(chosen[:, None, None, None], images)
    index = chosen.nonzero()[:, 0]
    if len(index) == 0:
        return images
    if len(index) == len(images):
        return transform(images, *parameters)
    return images.index_copy(0, index, transform(*(x.index_select(0, index) for x in (images, *parameters))))
