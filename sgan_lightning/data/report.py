"""Reports what was found in a source and what was done to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sgan_lightning.console import say, warn
from sgan_lightning.data.decoding import Change
from sgan_lightning.data.deep import ANY_TYPE

LEFT_OUT = "beyond data.max_images"
SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class Report:
    """What was found in a source. It is also the document that `sgan data --json` prints."""

    source: str
    images: int
    resolution: tuple[int, int]  # height, width
    channels: int
    range: dict[str, list[float]]  # black and white, for each type of deep image or for "any"
    cached: bool
    fingerprint: str
    sizes: dict[str, int]  # of the upright originals, as WIDTHxHEIGHT
    modes: dict[str, int]
    changes: dict[str, int]
    labels: str | None  # where they come from, whether used or not
    classes: dict[str, int]
    duplicates: list[list[str]]  # groups with the same pixels before any resizing
    skipped: dict[str, str]  # broken images and their causes
    ignored: dict[str, int]
    notes: list[str]
    warnings: list[str]

    def show(self, *, full: bool = False) -> None:
        """Print a few lines before training, or everything for `sgan data`."""
        height, width = self.resolution
        colours = {1: "grey", 3: "RGB", 4: "RGBA"}[self.channels]
        route = "" if self.cached else ", read straight from the source"
        say(f"Data: {self.images:,} {colours} images of {width}×{height} from {self.source}{route}")
        changes = {name.replace("_", " "): count for name, count in self.changes.items() if count}
        if changes:
            say(f"  Changed: {', '.join(f'{count:,} {name}' for name, count in changes.items())}")
        for type, (black, white) in self.range.items():
            which = "Deep images" if type == ANY_TYPE else f"Images of {type}"
            say(f"  {which}: {black:.10g} is black and {white:.10g} is white (data.range sets this)")
        details = {"Sizes": self.sizes, "Modes": self.modes, "Classes": self.classes} if full else {}
        for title, counts in (details | {"Ignored": self.ignored}).items():
            if counts:
                say(f"  {title}: {some([f'{name} ({count:,})' for name, count in counts.items()], 12)}")
        if self.duplicates:
            say(f"  Exact duplicates, all kept: {sum(len(group) - 1 for group in self.duplicates):,}")
            _say_each([some(group, between=" = ") for group in self.duplicates] if full else [], 20, "--json")
        for note in self.notes:
            say(f"  {note}")
        if self.skipped:
            warn(f"Broken files skipped: {len(self.skipped):,}")
            lines = [f"{name}: {cause}" for name, cause in self.skipped.items()]
            _say_each(lines, len(lines) if full else SHOWN, "sgan data")
        for warning in self.warnings:
            warn(warning)


def some(items: Sequence[str], limit: int = 3, between: str = ", ") -> str:
    """Join the first few items, and count the rest."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return between.join(items[:limit]) + rest


def describe_records(records: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Return the fields of a `Report` that the images' records give."""
    sizes = _commonest_first(records["width"].astype(np.int64) << 32 | records["height"])
    _, kinds, counts = np.unique(records["original"], return_inverse=True, return_counts=True)
    duplicates: dict[int, list[str]] = {}
    for index in np.flatnonzero(counts[kinds] > 1).tolist():
        duplicates.setdefault(kinds[index], []).append(names[index])
    flags = Change.__members__.items()
    return {
        "sizes": {f"{size >> 32}x{size & 0xFFFFFFFF}": count for size, count in sizes},
        "modes": {mode.decode(): count for mode, count in _commonest_first(records["mode"])},
        "changes": {name.lower(): int(np.sum(records["changes"] & flag.value > 0)) for name, flag in flags},
        "duplicates": list(duplicates.values()),
    }


def _commonest_first(values: np.ndarray) -> list[tuple[Any, int]]:
    kinds, counts = np.unique(values, return_counts=True)
    return sorted(zip(kinds.tolist(), counts.tolist(), strict=True), key=lambda pair: -pair[1])


def _say_each(lines: Sequence[str], limit: int, where: str) -> None:
    for line in lines[:limit]:
        say(f"    {line}")
    if len(lines) > limit:
        say(f"    and {len(lines) - limit:,} more, which `{where}` lists")
