"""A generator's layers as users name them, such as `coarse` or `0-3,6`, and the noise in each layer."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias, cast, get_args

import torch
from torch import Tensor

from sgan_lightning.errors import UserError, suggest
from sgan_lightning.interfaces import Generator, Noise, StyleGenerator

Layers: TypeAlias = str | int | Sequence[int]
NoiseMaps: TypeAlias = Mapping[str, Tensor]  # [N, 1, H, W] by the name of the buffer that each stands in for


def layer_groups(generator: StyleGenerator) -> dict[str, range]:
    """Return the rows of ws that `coarse`, `middle`, `fine` and `all` mean.

    From 128 to 1024 px they are the paper's 4 rows, 4 rows and the rest (Karras et al., 2019, figure 3).
    A shallower network splits into thirds, and a deeper one in the paper's proportions.
    """
    active = generator.active_ws
    width = max(min(round(active / 3), 4), round(active * 4 / 18))
    fine = min(2 * width, max(active - 2, 2))  # the last row only colours, so it needs a layer beside it
    return {
        "coarse": range(width),
        "middle": range(width, fine),
        "fine": range(fine, generator.num_ws),
        "all": range(generator.num_ws),
    }


def rows_of(generator: StyleGenerator, layers: Layers) -> list[int]:
    """Return the rows of ws that `layers` names, in order."""
    parts = (
        layers.split(",") if isinstance(layers, str) else layers if isinstance(layers, Iterable) else [layers]
    )
    groups = layer_groups(generator)
    rows: set[int] = set()
    for part in (str(part).strip().lower() for part in parts):
        span = groups.get(part)
        if match := re.fullmatch(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", part):
            span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if not span or span[-1] >= generator.num_ws:
            known = ", ".join(f"{name} ({each[0]}-{each[-1]})" for name, each in groups.items() if each)
            raise UserError(f"This model has no layers '{part}'. Give {known}, or ranges such as 0-1,3.")
        rows.update(span)
    if not rows:
        raise UserError("Give one or more layers.")
    return sorted(rows)


def parse_noise(generator: Generator, noise: str) -> Noise | dict[str, Noise]:
    """Read a noise option as one mode for every layer, or as a mode for each noise buffer.

    In `none,fine=random` later entries win, and layers that no entry names keep `const`.
    """
    if "=" not in noise:
        return _mode(noise)
    if not isinstance(generator, StyleGenerator) or not generator.noise_rows:
        raise UserError("This model's layers have no noise to choose one by one. Give const, random or none.")
    by_row: dict[int, Noise] = {}
    for entry in noise.split(","):
        layers, _, mode = entry.rpartition("=")
        rows = rows_of(generator, layers or "all")
        if not set(rows) & set(noisy := generator.noise_rows.values()):
            raise UserError(f"The layers '{layers}' have no noise. It is in {min(noisy)}-{max(noisy)}.")
        by_row |= dict.fromkeys(rows, _mode(mode.strip()))
    return {name: by_row.get(row, "const") for name, row in generator.noise_rows.items()}


def draw_maps(generator: Generator, modes: Mapping[str, Noise], count: int) -> NoiseMaps:
    """Draw maps for the layers whose noise is not constant. All layers draw, so no mode affects another."""
    maps = {}
    for name, mode in modes.items():
        const = generator.get_buffer(name)
        drawn = torch.randn(count, 1, *const.shape, device=const.device, dtype=const.dtype)
        if mode != "const":
            maps[name] = drawn if mode == "random" else torch.zeros_like(drawn)
    return maps


@contextmanager
def using_maps(generator: Generator, maps: NoiseMaps) -> Iterator[None]:
    """Use `maps` as the generator's constant noise within the block. Gradients reach them."""

    def assign(values: NoiseMaps) -> None:
        for name, value in values.items():
            owner, _, buffer = name.rpartition(".")
            generator.get_submodule(owner).register_buffer(buffer, value)

    before = {name: generator.get_buffer(name) for name in maps}
    assign(maps)
    try:
        yield
    finally:
        assign(before)


def _mode(text: str) -> Noise:
    if text not in get_args(Noise):
        raise UserError(f"There is no noise mode '{text}'. {suggest(text, get_args(Noise))}")
    return cast(Noise, text)
