"""Choosing among the images, and the `auto` resolution, channels and range that they suggest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from statistics import median_low
from typing import Any, TypeVar

import numpy as np

from sgan_lightning.console import progress
from sgan_lightning.data.decoding import Content, Unreadable, header, summary
from sgan_lightning.data.deep import Range, choose_ranges
from sgan_lightning.data.parallel import map_in_order
from sgan_lightning.data.source import Source

Result = TypeVar("Result")

SURVEYED = 256
LARGEST_FOR_PHOTOS = 256
LARGEST_IF_PREPARED = 1024


def spread(total: int, count: int | None) -> np.ndarray:
    """Pick a fixed index from each of `count` equal stretches. A plain stride could always hit one class."""
    if count is None or count >= total:
        return np.arange(total)
    edges = np.arange(count + 1, dtype=np.int64) * total // count
    # RandomState, because NumPy promises never to change its stream.
    return edges[:-1] + (np.random.RandomState(0).random_sample(count) * np.diff(edges)).astype(np.int64)


def map_images(
    function: Callable[[Content], Result], source: Source, names: Sequence[str]
) -> Iterator[Result | None]:
    """Apply a function to each image, on all cores and in order. A broken image gives None."""
    read, apply = partial(_unless_broken, source.read), partial(_unless_broken, function)
    if source.sequential:  # whole frames wait in the queue, so it is kept short
        return map_in_order(apply, map(read, names), chunk=1)
    return map_in_order(lambda name: apply(read(name)), names)


def suggest_resolution(source: Source, names: Sequence[str]) -> int:
    """Return the largest power of two that enlarges the median image only slightly."""
    surveyed = [names[index] for index in spread(len(names), SURVEYED)]
    if source.sequential:  # which reaches an image only through those before it in its folder or video
        firsts = {name.rpartition("/")[0]: name for name in reversed(names)}
        surveyed = surveyed if "" in firsts else [firsts[name.rpartition("/")[0]] for name in surveyed]
    sizes = [found[0] for found in map_images(header, source, surveyed) if found]
    side = median_low(map(min, sizes)) if sizes else 0
    prepared = set(sizes) == {(side, side)} and side.bit_count() == 1
    power = 1 << max((side * 8 // 7).bit_length() - 1, 2)  # a slight enlargement takes 28 to 32, not 16
    return min(power, LARGEST_IF_PREPARED if prepared else LARGEST_FOR_PHOTOS)


def suggest_channels(source: Source, names: Sequence[str]) -> int:
    """Return 1 if every image is grey, and otherwise 3."""
    return 1 if all(found[1] for found in map_images(header, source, names) if found) else 3


def suggest_ranges(source: Source, names: Sequence[str]) -> dict[str, Range]:
    """Return black and white for each type of deep image."""
    version = source.settings.version
    summaries = map_images(partial(summary, images=len(names), version=version), source, names)
    with progress("Finding black and white", len(names)) as advance:
        return choose_ranges(filter(None, (advance(1) or found for found in summaries)), version)


def _unless_broken(function: Callable[[Any], Any], argument: Any) -> Any:
    with suppress(Unreadable):
        return None if argument is None else function(argument)
    return None
