"""Labels as users give them: a class's name or number, or a vector such as `5,45`."""

import math
import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from sgan_lightning.errors import UserError, suggest

Vector: TypeAlias = tuple[float, ...]
Label: TypeAlias = int | str | Vector | None


def find_class(classes: Sequence[str], label: Label) -> int | None:
    """An exact name comes first, then one in another case, then a number."""
    if isinstance(label, str):
        if label in classes:
            return classes.index(label)
        if label.casefold() in (folded := [name.casefold() for name in classes]):
            return folded.index(label.casefold())
    return int(str(label)) if str(label).isdecimal() and int(str(label)) < len(classes) else None


def no_class(classes: Sequence[str], label: Label) -> UserError:
    hint = suggest(str(label), classes) if len(classes) <= 100 or not str(label).isdecimal() else ""
    return UserError(
        f"The model has no class '{label}'; its numbers run from 0 to {len(classes) - 1}. {hint}"
    )


def parse_vector(label: Label, length: int) -> Vector | None:
    """None unless it is `length` finite numbers. Spaces may part them too, as in a list of SEED:CLASS."""
    parts = label if isinstance(label, tuple) else re.split(r"[,\s]+", str(label).strip("[]() "))
    try:
        vector = tuple(map(float, parts))
    except (TypeError, ValueError):
        return None
    return vector if len(vector) == length and all(map(math.isfinite, vector)) else None


def vector_text(vector: Vector) -> str:
    """The shortest that gives the same float32 numbers back."""
    return ",".join(np.format_float_positional(np.float32(value), trim="-") for value in vector)
