"""Reads what a sweep varies: its named arms, its grid and its random draws."""

import itertools
import json
import math
import random
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic import PositiveInt

from sgan_lightning.config import schema, syntax
from sgan_lightning.config.layers import read_override
from sgan_lightning.errors import UserError

Point: TypeAlias = dict[str, Any]  # a value for each dotted key
Arm: TypeAlias = str | list[str] | dict[str, Any] | None

MAX_RUNS = 1000
RANGES = ("uniform", "log_uniform", "integer")


@dataclass(frozen=True, kw_only=True)
class Space:
    """The `sweep:` section of a sweep file.

    Args:
        arms: Named alternatives. Each is a mapping of settings, or arguments as `sgan train` takes them.
        grid: The values of each key. Every combination is run.
        random: For each key, a list of choices, or {uniform | log_uniform | integer: [LOW, HIGH]}.
        trials: How many times to draw from `random`.
        seed: Fixes those draws. To vary the runs' own seeds, sweep the key `seed`.
    """

    arms: dict[Any, Arm] | None = None
    grid: dict[str, list[Any]] | None = None
    random: dict[str, list[Any] | dict[str, tuple[float, float]]] | None = None
    trials: PositiveInt | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        grid, drawn = self.grid or {}, self.random or {}
        if not (self.arms or grid or drawn):
            raise UserError("The sweep varies nothing. Give --arm, --grid or --random, or a sweep file.")
        if bool(drawn) != bool(self.trials):
            raise UserError("A random search needs both `random`, its keys, and `trials`, how many draws.")
        for key, values in (*grid.items(), *drawn.items()):
            if key in grid and key in drawn:
                raise UserError(f"{key} is in both the grid and the random search. Keep one.")
            if not values:
                raise UserError(f"The sweep gives {key} no values.")
            if isinstance(values, dict):
                _check_range(key, values)
        size = len(self.arms or [None]) * math.prod(map(len, grid.values())) * (self.trials or 1)
        if size > MAX_RUNS:
            raise UserError(f"The sweep has {size:,} runs, and the most is {MAX_RUNS:,}. Split it.")

    def points(self) -> Iterator[Point]:
        grid = self.grid or {}
        for trial in range(self.trials or 1):
            # A stream for each draw, so that more trials or keys leave the earlier ones as they were.
            drawn = {
                key: _draw(values, random.Random(f"{self.seed}/{trial}/{key}"))
                for key, values in (self.random or {}).items()
            }
            for values in itertools.product(*grid.values()):
                yield drawn | dict(zip(grid, values, strict=True))


def _check_range(key: str, ranges: Mapping[str, tuple[float, float]]) -> None:
    (kind, (low, high)), *others = ranges.items()
    if others or kind not in RANGES:
        raise UserError(f"{key}: a range is one of {', '.join(RANGES)}, not {', '.join(ranges)}.")
    if low > high or (kind == "log_uniform" and low <= 0) or (kind == "integer" and (low % 1 or high % 1)):
        raise UserError(
            f"{key}: {low:g} to {high:g} is no {kind} range. Give the low end first, above 0 for "
            "log_uniform, and whole numbers for integer."
        )


def _draw(values: list[Any] | Mapping[str, tuple[float, float]], stream: random.Random) -> Any:
    if isinstance(values, list):
        return stream.choice(values)
    ((kind, (low, high)),) = values.items()
    if kind == "integer":
        return stream.randint(int(low), int(high))
    share = stream.random()
    value = low * (high / low) ** share if kind == "log_uniform" else low + share * (high - low)
    # It names a folder, so it is cut to the digits that tell a thousandth of the range apart.
    scale = min(value, high - low) if kind == "log_uniform" else high - low
    return min(max(round(value, 3 - math.floor(math.log10(scale or 1))), low), high)


def as_override(key: str, value: Any) -> str:
    return f"{key}={json.dumps(schema.plain(value), ensure_ascii=False)}"


def arm_arguments(arm: Arm) -> list[str]:
    """Return an arm as arguments of `sgan train`."""
    if isinstance(arm, dict):
        return [as_override(key, value) for key, value in arm.items()]
    if not isinstance(arm, str):
        return arm or []
    words = shlex.shlex(arm, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""  # C:\data keeps its backslash
    try:
        return list(words)
    except ValueError as error:
        raise UserError(f"The arm '{arm}' cannot be split into arguments: {error}.") from None


def read_arm(option: str) -> tuple[str, str]:
    """Read `NAME: ARGUMENT...`."""
    name, colon, arguments = option.partition(":")
    if not colon or not name.strip() or "=" in name:
        raise UserError(f"'{option}' is not an arm. Write 'NAME: KEY=VALUE...', or 'NAME:' for no change.")
    return name.strip(), arguments


def read_values(option: str) -> tuple[str, Any]:
    """Read `KEY=A,B,C` or `KEY=RANGE:LOW:HIGH`. Each value is read as an override of that key would be."""
    key, _, text = option.partition("=")
    kind, *ends = text.split(":")
    if kind in RANGES:
        try:
            low, high = map(float, ends)
        except ValueError:
            raise UserError(
                f"'{option}' is not a range. Write {key}={kind}:LOW:HIGH with two numbers."
            ) from None
        return key, {kind: [low, high]}
    if not (items := syntax.split_list(text)):
        raise UserError(f"'{option}' is not a list of values. Write KEY=A,B,C, quoting any unusual text.")
    return key, [_value(key, item) for item in items]


def _value(key: str, text: str) -> Any:
    node = read_override(f"{key}={text}")
    for _ in key.split("."):
        (node,) = node.values()
    return node
