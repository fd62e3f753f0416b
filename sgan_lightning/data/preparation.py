"""Passes over the images on all cores: first to choose the `auto` settings, and last to decode them all.

The last leaves an entry in the cache, which is a folder of these files. Each has a row for each image:

    records.bin   what was found; broken images have a row too
    pixels.bin    uint8 [H, W, C], unless training reads straight from the source
    names.npy
"""

import hashlib
import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any, TypeVar

import numpy as np

from sgan_lightning.console import progress
from sgan_lightning.data import cache
from sgan_lightning.data.decoding import Content, Unreadable, header, summary
from sgan_lightning.data.deep import Range, choose_ranges
from sgan_lightning.data.fitting import Frame
from sgan_lightning.data.source import Source
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, replacing

Result = TypeVar("Result")

SURVEYED = 256
LARGEST_FOR_PHOTOS = 256
LARGEST_IF_PREPARED = 1024
# A broken image has the width 0. The digests are of the pixels at their own size, and once prepared.
RECORD = np.dtype("<u4, <u4, S6, <u2, V16, V16")
RECORD.names = "width", "height", "mode", "changes", "original", "digest"


def prepare(
    identity: str, source: Source, names: Sequence[str], frame: Frame
) -> tuple[Path, bool, cache.Lease]:
    """Return the entry for these images, whether it holds their pixels, and a lease. Make it if need be."""
    with_pixels, without = (cache_dir("images") / cache.key(identity, frame, keep) for keep in (True, False))
    size, keep = len(names) * math.prod(frame.shape), source.sequential or source.settings.cache
    if keep == "auto":
        keep = with_pixels.exists() or (not without.exists() and size <= cache.free_and_total_bytes()[0] / 2)
    entry = with_pixels if keep else without
    return entry, keep, cache.ensure(entry, size * keep, partial(_fill, entry, source, names, frame, keep))


def spread(total: int, count: int | None) -> np.ndarray:
    """Pick a fixed index from each of `count` equal stretches. A plain stride could always hit one class."""
    if count is None or count >= total:
        return np.arange(total)
    edges = np.arange(count + 1, dtype=np.int64) * total // count
    # RandomState, because NumPy promises never to change its stream.
    return edges[:-1] + (np.random.RandomState(0).random_sample(count) * np.diff(edges)).astype(np.int64)


def cores(ranks: int = 1) -> int:
    """Count the cores for each of this machine's `ranks`, within the container and the SLURM job."""
    from joblib import cpu_count

    own = cpu_count()
    return max(min(own, int(os.environ.get("SLURM_CPUS_ON_NODE") or own) // ranks), 1)


def map_in_order(
    function: Callable[[Any], Result], items: Iterable[Any], chunk: int = 8, threads: int | None = None
) -> Generator[Result, None, None]:
    """Map in threads, only a little ahead of the reader. joblib and `Executor.map` would fill the memory."""
    threads, remaining = threads or cores(), iter(items)
    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while part := list(islice(remaining, chunk)):
            pending.append(pool.submit(list, map(function, part)))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()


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


def digest(pixels: bytes) -> bytes:
    return hashlib.sha256(pixels).digest()[:16]


def save_array(path: Path, array: np.ndarray) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, array)


def _fill(entry: Path, source: Source, names: Sequence[str], frame: Frame, keep: bool) -> None:
    """Write the entry, going on from the last whole row of a pass that was killed."""
    entry.mkdir(exist_ok=True)
    row, done = math.prod(frame.shape) * keep, 0
    broken = np.array((0, 0, "", 0, bytes(16), digest(bytes(row))), RECORD).tobytes(), bytes(row)
    with (entry / "records.bin").open("a+b") as records, (entry / "pixels.bin").open("a+b") as pixels:
        records.seek(0)
        pixels.seek(0)
        while len(record := records.read(RECORD.itemsize)) == RECORD.itemsize:
            if keep and not record.endswith(digest(pixels.read(row))):
                break
            done += 1
        records.truncate(done * RECORD.itemsize)
        pixels.truncate(done * row)
        if (size := (len(names) - done) * row) > (free := cache.free_and_total_bytes()[0]):
            raise UserError(
                f"The decoded images need {size / 1e9:,.1f} GB, and {entry.parent} has {free / 1e9:,.1f} GB. "
                "Set SGAN_CACHE to a larger disk, use fewer images, or read files with data.cache=false."
            )
        with progress("Preparing", len(names) - done) as advance:
            for examined in map_images(partial(_examine, frame), source, names[done:]):
                record, image = examined or broken
                records.write(record)
                pixels.write(image[:row])
                advance(1)
        for file in records, pixels:
            file.flush()
            os.fsync(file.fileno())
    save_array(entry / "names.npy", np.array([name.encode(errors="surrogatepass") for name in names]))


def _examine(frame: Frame, content: Content) -> tuple[bytes, bytes]:
    """Return an image's record and its prepared pixels."""
    decoded = frame.decode(content)
    pixels, fitted = frame.fit(decoded.picture)
    image, changes = pixels.tobytes(), decoded.changes | fitted
    record = *decoded.picture.size, decoded.mode, changes, decoded.original(), digest(image)
    return np.array(record, RECORD).tobytes(), image
