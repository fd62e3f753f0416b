"""An .npy or .npz file, or a folder of them."""

import math
import re
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from sgan_lightning.data import DataSettings, Labels, Listing, Unreadable, cache
from sgan_lightning.data.decoding import MAX_PIXELS, Content
from sgan_lightning.data.labels import LABEL_COLUMNS, find_column
from sgan_lightning.errors import UserError
from sgan_plugins.sources.folder import ARRAYS, Folder, is_set_of
from sgan_plugins.sources.numpy_files import SMALL_BYTES, Stored, arrays_in
from sgan_plugins.sources.splits import SPLIT_WORD, split_of

IMAGE_KEYS = ("images", "image", "imgs", "img", "x", "data", "arr0")
LABEL_KEYS = (*LABEL_COLUMNS, "y", "targets", "target", "arr1")
CHANNELS = (1, 3, 4)
NAME = re.compile(r"(.*\.np[yz])(?:/([^/]+))?/(\d+)", re.IGNORECASE | re.DOTALL)


class Arrays(Folder):
    """An image is named FILE/ROW, or FILE/ARRAY/ROW in an .npz."""

    priority = -2

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return is_set_of(ARRAYS, location, settings)

    def __init__(self, location: Path, settings: DataSettings) -> None:
        super().__init__(location, settings)
        self._lock = threading.Lock()  # NumPy parses headers with `ast`, which is not safe in threads
        self._arrays: Callable[[Path], dict[str, Stored]] = lru_cache(maxsize=256)(arrays_in)
        self._unpacked: dict[Stored, tuple[Path, cache.Lease]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location, self.settings)

    def images_in(self, file: str) -> list[str]:
        if not file.lower().endswith(ARRAYS):
            return []
        arrays = self._arrays(self.root / file)
        alone = self.location.is_file()
        counts = {key: _count(array, alone) for key, array in arrays.items()}
        keys = _image_keys(file, [key for key, count in counts.items() if count], self.settings)
        if alone and not keys:
            held = "; ".join(
                f"{key} {list(each.shape)} of {each.dtype}".strip() for key, each in arrays.items()
            )
            raise UserError(
                f"{self.location} holds no images, only: {held or 'nothing'}. "
                "Save numbers in the shape [N, H, W], [N, H, W, C] or [N, C, H, W], with 1, 3 or 4 channels."
            )
        return [f"{file}/{key}{'/' if key else ''}{row:08d}" for key in keys for row in range(counts[key])]

    def paths_of(self, name: str) -> list[str]:
        return [name, _parts(name)[0]]

    def identity(self, listing: Listing, names: list[str]) -> str:
        return cache.key(super().identity(listing, names), self.location.is_file())

    def read(self, name: str) -> Content:
        file, key, row = _parts(name)
        with self._lock:
            stored = self._arrays(self.root / file)[key]
            if stored.member and stored.size > SMALL_BYTES and stored not in self._unpacked:
                self._unpacked[stored] = stored.unpack()
        is_batch = _is_batch(stored.shape, self.location.is_file())
        if math.prod(stored.shape[is_batch:]) > 4 * MAX_PIXELS:
            raise Unreadable(f"more than the limit of {MAX_PIXELS:,} pixels")
        # Mapped afresh for each row, so that the pages read do not pile up in this process.
        if stored in self._unpacked:
            values = stored.map(self._unpacked[stored][0])
        else:
            values = stored.load() if stored.member else stored.map(stored.path)
        image = np.array(values[row] if is_batch else values)
        return image.reshape(math.isqrt(len(image)), -1) if image.ndim == 1 else channels_last(image)

    def labels(self, listing: Listing) -> Labels:
        """The labels in an .npz file if it has any, else the folder's."""
        values: list[Any] = []
        group, labels = ("", ""), None
        for file, key, row in map(_parts, listing.names):
            if (file, key) != group:
                group, labels = (file, key), self._labels_of(file, key)
            values.append(labels[row] if labels else None)
        if all(value is None for value in values):
            return super().labels(listing)
        return Labels.from_numbers("the array of labels", values)

    def _labels_of(self, file: str, images: str) -> list[Any] | None:
        arrays = self._arrays(self.root / file)
        count = _count(arrays[images], self.location.is_file())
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


def channels_last(image: np.ndarray) -> np.ndarray:
    """[H, W], [H, W, C] or [C, H, W] to one of the first two."""
    if image.ndim == 3 and image.shape[0] in CHANNELS and image.shape[2] not in (1, 3):
        return image.transpose(1, 2, 0)
    return image


def _count(array: Stored, alone: bool) -> int:
    """How many images an array holds; 0 if it is something else."""
    shape = array.shape
    if array.dtype.kind not in "buif" or not math.prod(shape):
        return 0
    if _is_batch(shape, alone):
        return shape[0] if len(shape) < 4 or shape[1] in CHANNELS or shape[3] in CHANNELS else 0
    # Other tables of two dimensions are labels, features, or colour images flattened in an unknown order.
    return int(len(shape) == 3 or (len(shape) == 2 and not alone and max(shape) <= 4 * min(shape)))


def _is_batch(shape: tuple[int, ...], alone: bool) -> bool:
    """Among many files, [3, H, W] is one colour image. Many rows of 28² or more values are flat grey ones."""
    if len(shape) == 2:
        return shape[0] > 4 * shape[1] >= 4 * 784 and math.isqrt(shape[1]) ** 2 == shape[1]
    if len(shape) == 3:
        return shape[2] not in CHANNELS and (alone or shape[0] not in CHANNELS)
    return len(shape) == 4


def _image_keys(file: str, keys: list[str], settings: DataSettings) -> list[str]:
    """Arrays that differ only in their split, as x_train and x_test do, count as one."""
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


def _parts(name: str) -> tuple[str, str, int]:
    parts = NAME.fullmatch(name)
    assert parts is not None
    return parts[1], parts[2] or "", int(parts[3])
