"""The one pass that decodes every image, and the entry that it leaves in the cache.

An entry is a folder of these files, each with one row for each listed image:

    records.bin   what was found; broken images have a row too
    pixels.bin    uint8 [H, W, C], unless training reads straight from the source
    names.npy

Each row can be checked alone, so a pass that was killed or damaged continues from the last sound one.
"""

import hashlib
import math
import os
import shutil
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from sgan_lightning.console import progress
from sgan_lightning.data import cache
from sgan_lightning.data.decoding import Content
from sgan_lightning.data.deep import RangeNeeded
from sgan_lightning.data.fitting import Frame
from sgan_lightning.data.source import Source
from sgan_lightning.data.survey import map_images
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, replacing

RECORD = np.dtype(
    [
        ("width", "<u4"),  # 0 for a broken image
        ("height", "<u4"),
        ("mode", "S6"),
        ("changes", "<u2"),
        ("original", "V16"),  # a digest of the pixels at their own size
        ("digest", "V16"),  # and of the prepared ones
        ("crc", "<u4"),  # of the fields above
    ]
)


class Entry(NamedTuple):
    path: Path
    has_pixels: bool
    lease: cache.Lease


def prepare(
    identity: str, source: Source, names: Sequence[str], frame: Frame, keep: bool | Literal["auto"]
) -> Entry:
    """Return the whole entry for these images, making it if need be."""
    paths = {option: cache_dir("images") / cache.key(identity, frame, option) for option in (True, False)}
    allowed = [True, False] if keep == "auto" else [keep]
    leases = {option: cache.Lease(paths[option]) for option in allowed}

    def finished() -> bool | None:
        return next((option for option in allowed if cache.is_whole(paths[option])), None)

    if (kept := finished()) is None:
        with cache.making(paths[True]):
            if (kept := finished()) is None:
                size = len(names) * math.prod(frame.shape)
                kept = _keeps_pixels(paths[True], size - _size(paths[True] / "pixels.bin"), keep)
                try:
                    _fill(paths[kept], source, names, frame, kept)
                except RangeNeeded:
                    cache.discard(paths[kept])
                    raise
    return Entry(paths[kept], kept, leases[kept])


def digest(pixels: bytes) -> bytes:
    return hashlib.sha256(pixels).digest()[:16]


def save_array(path: Path, array: np.ndarray) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, array)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _keeps_pixels(entry: Path, size: int, keep: bool | Literal["auto"]) -> bool:
    """Whether to store `size` more bytes, for which room is then made."""
    room = shutil.disk_usage(entry.parent).free
    if keep is False or (keep == "auto" and size > room / 2):
        cache.make_room(0)
        return False
    cache.make_room(size)
    if size > (room := shutil.disk_usage(entry.parent).free):
        raise UserError(
            f"The decoded images need {size / 1e9:,.1f} GB, and {entry.parent} has {room / 1e9:,.1f} GB. "
            "Set SGAN_CACHE to a larger disk, use fewer images, or read files with data.cache=false."
        )
    return True


def _fill(entry: Path, source: Source, names: Sequence[str], frame: Frame, keep: bool) -> None:
    entry.mkdir(exist_ok=True)
    files = [entry / name for name in ("records.bin", "pixels.bin", "names.npy")]
    row = math.prod(frame.shape) if keep else 0
    broken = _record(0, 0, "", 0, bytes(16), digest(bytes(row))), bytes(row)
    with files[0].open("a+b") as records, files[1].open("a+b") as pixels:
        done = _sound_rows(records, pixels, row)
        records.truncate(done * RECORD.itemsize)
        pixels.truncate(done * row)
        with progress("Preparing images", len(names) - done) as advance:
            for examined in map_images(partial(_examine, frame), source, names[done:]):
                record, image = examined or broken
                records.write(record)
                if keep:
                    pixels.write(image)
                advance(1)
        for file in records, pixels:
            file.flush()
            os.fsync(file.fileno())
    save_array(files[2], np.array([name.encode(errors="surrogatepass") for name in names]))
    cache.seal(entry, files)


def _sound_rows(records: BinaryIO, pixels: BinaryIO, row: int) -> int:
    records.seek(0)
    pixels.seek(0)
    count = 0
    while len(record := records.read(RECORD.itemsize)) == RECORD.itemsize:
        if record[-4:] != _crc(record[:-4]) or (row and record[-20:-4] != digest(pixels.read(row))):
            break
        count += 1
    return count


def _examine(frame: Frame, content: Content) -> tuple[bytes, bytes]:
    decoded = frame.decode(content)
    pixels, fitted = frame.fit(decoded.picture)
    image, changes = pixels.tobytes(), decoded.changes | fitted
    return _record(*decoded.picture.size, decoded.mode, changes, decoded.original(), digest(image)), image


def _record(*fields: object) -> bytes:
    body = np.array((*fields, 0), RECORD).tobytes()[:-4]
    return body + _crc(body)


def _crc(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "little")
