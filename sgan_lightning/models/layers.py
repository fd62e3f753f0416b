"""Layers as users name them: `coarse`, `middle`, `fine`, `all`, or rows of ws such as `0-3,6`."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import StyleGenerator

Layers: TypeAlias = str | int | Sequence[int]


def layer_groups(generator: StyleGenerator) -> dict[str, range]:
    """From 128 to 1024 px these are the paper's: 4 rows, 4 rows and the rest (Karras et al., 2019, figure 3).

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
    """The rows of ws that `layers` names, in order."""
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
