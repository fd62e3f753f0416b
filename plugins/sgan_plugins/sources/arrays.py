"""Reads the images in .npy and .npz files, a row at a time and without unpickling."""

import math
import re
import shutil
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from sgan_lightning.data import DataSettings, Labels, Listing, Unreadable, cache
from sgan_lightning.data.decoding import MAX_PIXELS, TOO_LARGE, Content
from sgan_lightning.data.labels import LABEL_COLUMNS, find_column
from sgan_lightning.data.source import is_hidden
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, replacing
from sgan_plugins.sources.archive import check_expansion, relative_name
from sgan_plugins.sources.folder import KINDS, Folder, kind_of
from sgan_plugins.sources.splits import SPLIT_WORD, split_of

SMALL_BYTES = 1 << 20  # read whole from an .npz, where a larger array is unpacked into the cache
IMAGE_KEYS = ("images", "image", "imgs", "img", "x", "data", "arr0")
LABEL_KEYS = (*LABEL_COLUMNS, "y", "targets", "target", "arr1")
CHANNELS = {1, 3, 4}
FLAT_DIGIT = 28 * 28
NAME = re.compile(r"(.*\.np[yz])(?:/([^/]+))?/(\d+|whole)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Stored:
    """An array of which only the header has been read."""

    path: Path
    member: str | None  # in an .npz
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    offset: int

    @property
    def size(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def unpack(self) -> tuple[Path, cache.Lease]:
        """Copy this member of an .npz into the cache, as an .npy file."""
        entry = cache_dir("unpacked") / cache.key(cache.checksum(self.path), self.member)

        def copy() -> None:
            with self._open() as file, replacing(entry) as scratch, scratch.open("wb") as target:
                shutil.copyfileobj(file, target)

        return entry, cache.ensure(entry, self.size, copy)

    def map(self, file: Path) -> np.ndarray:
        return np.memmap(file, self.dtype, "r", self.offset, self.shape, "F" if self.fortran_order else "C")

    def load(self) -> np.ndarray:
        with self._open() as file:
            values = np.frombuffer(file.read(self.size), self.dtype, offset=self.offset)
            return values.reshape(self.shape, order="F" if self.fortran_order else "C")

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        path = zipfile.Path(self.path, self.member) if self.member else self.path
        with _explained(self.path), path.open("rb") as file:
            yield file


def arrays_in(path: Path) -> dict[str, Stored]:
    """Return a file's arrays by name. The name in an .npy file is empty."""
    with _explained(path):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return {"": _header(path, None, file, path.stat().st_size)}
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            check_expansion(path, sum(member.file_size for member in members))
            return {
                relative_name(member.filename[:-4]).replace("/", "_"): _header(
                    path, member.filename, archive.open(member), member.file_size
                )
                for member in members
            }


def _header(path: Path, member: str | None, file: Any, size: int) -> Stored:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    stored = Stored(path, member, *read(file), file.tell())
    if stored.size > size and not stored.dtype.hasobject:
        raise EOFError
    return stored


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError, SyntaxError, zlib.error):
        raise UserError(f"{path} is not a whole {path.suffix} file. Copy or download it again.") from None


class Arrays(Folder):
    """NumPy files. An image is named FILE/ROW, or FILE/ARRAY/ROW in an .npz, where ROW may be "whole"."""

    priority = -2

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return kind_of(location, settings) == "arrays"

    def __init__(self, location: Path, settings: DataSettings) -> None:
        super().__init__(location, settings)
        self._lock = threading.Lock()  # NumPy parses headers with `ast`, which is not safe in threads
        self._arrays = lru_cache(maxsize=None)(arrays_in)
        self._unpacked: dict[Stored, tuple[Path, cache.Lease]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location, self.settings)

    def images_in(self, file: str) -> list[str]:
        if not file.lower().endswith(KINDS["arrays"]):
            return []
        arrays, alone = self._arrays(self.root / file), self.location.is_file()
        shapes = {
            key: each.shape for key, each in arrays.items() if each.dtype.kind in "buif" and each.shape[1:]
        }
        rows = {key: self._rows(key, shape) for key, shape in shapes.items() if self._is_wanted(key, shapes)}
        keys = _image_keys(file, [key for key in rows if rows[key]], self.settings)
        if alone and not keys:
            held = "; ".join(f"{key} {list(one.shape)} of {one.dtype}".strip() for key, one in arrays.items())
            raise UserError(
                f"{self.location} holds no images, only: {held or 'nothing'}. "
                "Save numbers in the shape [N, H, W], [N, H, W, C] or [N, C, H, W], with 1, 3 or 4 channels."
            )
        return [f"{file}/{key}{'/' if key else ''}{row}" for key in keys for row in rows[key]]

    def scan(self) -> Listing:
        listing = super().scan()
        whole = [_parts(name) for name in listing.names if name.endswith("/whole")]
        if len(whole) < len(listing.names) and self.settings.version >= 3:
            for file, key, _ in whole:
                if len(shape := self._arrays(self.root / file)[key].shape) == 2:
                    raise UserError(
                        f"{file}, of the shape {list(shape)}, could be a picture or a table, and lies among "
                        "arrays of many images. Move it away, or leave it out with data.batched=true."
                    )
        return listing

    def paths_of(self, name: str) -> list[str]:
        return [name, _parts(name)[0]]

    def read(self, name: str) -> Content:
        file, key, row = _parts(name)
        with self._lock:
            stored = self._arrays(self.root / file)[key]
            if stored.member and stored.size > SMALL_BYTES and stored not in self._unpacked:
                self._unpacked[stored] = stored.unpack()
        if math.prod(stored.shape[row is not None :]) > 4 * MAX_PIXELS:
            raise Unreadable(TOO_LARGE)
        # Mapped afresh for each row, so that the pages read do not pile up in this process.
        if stored in self._unpacked:
            values = stored.map(self._unpacked[stored][0])
        else:
            values = stored.load() if stored.member else stored.map(stored.path)
        image = np.array(values if row is None else values[row])
        return image.reshape(math.isqrt(len(image)), -1) if image.ndim == 1 else channels_last(image)

    def labels(self, listing: Listing) -> Labels:
        """Take the labels in an .npz file if it has any, and otherwise the folder's."""
        values: list[Any] = []
        group, labels = ("", ""), None
        for file, key, row in map(_parts, listing.names):
            if (file, key) != group:
                group, labels = (file, key), self._labels_of(file, key, is_batch=row is not None)
            values.append(labels[row or 0] if labels else None)
        if all(value is None for value in values):
            return super().labels(listing)
        return Labels.from_numbers("the array of labels", values)

    def _labels_of(self, file: str, images: str, is_batch: bool) -> list[Any] | None:
        arrays = self._arrays(self.root / file)
        count = arrays[images].shape[0] if is_batch else 1
        fitting = {
            SPLIT_WORD.sub("", key): array
            for key, array in arrays.items()
            if key != images and _split(key) == _split(images) and not array.dtype.hasobject
            if array.shape[:1] in ((count,), () if count == 1 else None) and len(array.shape) <= 2
        }
        if not (key := find_column(list(fitting), self.settings.label_column, LABEL_KEYS)):
            return None
        values = fitting[key].load().reshape(count, -1)
        values = values.astype(str) if values.dtype.kind == "S" else values
        return (values[:, 0] if values.shape[1] == 1 else values).tolist()

    def _is_wanted(self, key: str, shapes: dict[str, tuple[int, ...]]) -> bool:
        """Pass over a table that lies in one file with likelier images, since it holds their features."""
        if len(shapes[key]) > 2 or self.settings.version < 3:
            return True
        name, names = SPLIT_WORD.sub("", key), [SPLIT_WORD.sub("", other) for other in shapes]
        if chosen := find_column([*names, *shapes], self.settings.image_column, IMAGE_KEYS):
            return chosen in (key, name)
        return all(len(shape) == 2 for shape in shapes.values())

    def _rows(self, key: str, shape: tuple[int, ...]) -> list[str]:
        """Name the images in an array. There are none if it holds something else."""
        if not math.prod(shape) or len(shape) > 4:
            return []
        batched = self.settings.batched
        if len(shape) == 4 or (self._is_batch(key, shape) if batched is None else batched):
            fits = {2: _is_square(shape[1]), 3: True, 4: CHANNELS & {shape[1], shape[-1]}}[len(shape)]
            return [f"{row:08d}" for row in range(shape[0])] if fits else []
        is_picture = self.location.is_dir() and max(shape) <= 4 * min(shape)  # and no table of labels
        return ["whole"] if len(shape) == 3 or is_picture or batched is False else []

    def _is_batch(self, key: str, shape: tuple[int, ...]) -> bool:
        """Return whether an array holds many images, going by the like arrays of the whole source."""
        alone, width, is_old = self.location.is_file(), shape[-1], self.settings.version < 3
        lengths = {shape[1:]: {shape[0]}} if is_old else self._lengths[SPLIT_WORD.sub("", key)]
        own = lengths[shape[1:]]
        if len(shape) == 3:  # [3, H, W] is one colour image, unless it is the last few of many grey ones
            is_batch = width not in CHANNELS and (alone or not own <= CHANNELS)
            is_clear = is_batch or len(own) == 1 or width in CHANNELS
        else:  # a picture, or a flattened image in each row
            is_tall = _is_square(width) and max(own) > 4 * width >= 4 * FLAT_DIGIT
            may_be_flat = (_is_square(width) and width >= 64) or (
                not alone and _is_square(width / 3) and width >= 3 * FLAT_DIGIT
            )
            are_pictures = is_old or own == {width} or len(lengths) > 3  # square, or of many sizes
            is_batch = is_tall or (width == FLAT_DIGIT and not are_pictures)
            is_clear = is_batch or are_pictures or not may_be_flat
        if not is_clear:
            raise UserError(
                f"An array of the shape {list(shape)} in {self.settings.source} could be one image or "
                f"{shape[0]:,}. Set data.batched=false for one, or data.batched=true for many."
            )
        return is_batch

    @cached_property
    def _lengths(self) -> dict[str, dict[tuple[int, ...], set[int]]]:
        """The lengths of the source's arrays, by their name and the rest of their shape."""
        lengths: Any = defaultdict(lambda: defaultdict(set))
        for file, _ in self.entries():
            if file.lower().endswith(KINDS["arrays"]) and not is_hidden(file):
                for key, array in self._arrays(self.root / file).items():
                    if array.shape[1:]:
                        lengths[SPLIT_WORD.sub("", key)][array.shape[1:]].add(array.shape[0])
        return lengths


def channels_last(image: np.ndarray) -> np.ndarray:
    """Turn [C, H, W] into [H, W, C], and leave other layouts as they are."""
    if image.ndim == 3 and image.shape[0] in CHANNELS and image.shape[2] not in (1, 3):
        return image.transpose(1, 2, 0)
    return image


def _is_square(number: float) -> bool:
    return math.sqrt(number).is_integer()


def _image_keys(file: str, keys: list[str], settings: DataSettings) -> list[str]:
    """Choose the arrays of images. Those that differ only in their split, such as x_test, go together."""
    if settings.image_column in keys or keys in ([], [""]):
        return [key for key in keys if key in (settings.image_column, "")]
    kinds = list({SPLIT_WORD.sub("", key): None for key in keys})
    if len(kinds) == 1 and not settings.image_column:
        return keys
    if kind := find_column(kinds, settings.image_column, IMAGE_KEYS):
        return [key for key in keys if SPLIT_WORD.sub("", key) == kind]
    raise UserError(f"Set data.image_column to the array of images in {file}, one of: {', '.join(keys)}.")


def _split(key: str) -> str | None:
    return found[0] if (found := split_of(key)) else None


def _parts(name: str) -> tuple[str, str, int | None]:
    parts = NAME.fullmatch(name)
    assert parts is not None
    return parts[1], parts[2] or "", int(parts[3]) if parts[3].isdecimal() else None
