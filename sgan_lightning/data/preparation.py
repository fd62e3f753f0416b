"""The one pass that decodes every image, and the entry that it leaves in the cache.

An entry is a folder of these files, each with one row for each listed image:

    records.bin   what was found; broken images have a row too
    pixels.bin    uint8 [H, W, C], unless training reads straight from the source
    names.npy
"""

import hashlib
import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from sgan_lightning.console import progress
from sgan_lightning.data import cache
from sgan_lightning.data.decoding import Content
from sgan_lightning.data.fitting import Frame
from sgan_lightning.data.source import Source
from sgan_lightning.data.survey import map_images
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, replacing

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
