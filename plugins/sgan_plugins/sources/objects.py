"""Reads anything in Python with a length and items: a torch data set, an array, a tensor or a list."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from xxhash import xxh3_128

from sgan_lightning.console import progress
from sgan_lightning.data import DataSettings, Labels, Listing, Source
from sgan_lightning.data.decoding import Content
from sgan_lightning.data.labels import LABEL_COLUMNS, NoLabels, find_column
from sgan_lightning.errors import UserError
from sgan_plugins.sources.arrays import IMAGE_KEYS, channels_last
from sgan_plugins.sources.folder import read_file

READ_TWICE = 32  # the first items, to find random transforms


class Dataset(Source):
    """A Python object whose items are images, (image, label) pairs or dicts."""

    priority = -2
    sequential = True  # a user's code need not be safe in threads

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        if isinstance(location, str | bytes | Mapping):
            return False
        return hasattr(location, "__len__") and hasattr(location, "__getitem__")

    def scan(self) -> Listing:
        """Hash every item, since only an object's content shows whether it has been prepared before."""
        stamp, self._labels = xxh3_128(), []
        with progress("Reading the data set", len(self.location)) as advance:
            for index in range(len(self.location)):
                image, label = self._item(index)
                stamp.update(digest := _digest(image))
                if index < READ_TWICE and digest != _digest(self._item(index)[0]):
                    raise UserError(
                        "The data set gives other pixels at each reading, so a run could not be scored or "
                        "resumed. Remove its random transforms; data.mirror and `augmentations` do that work."
                    )
                self._labels.append(label)
                advance(1)
        return Listing([f"{index:08d}" for index in range(len(self.location))], stamp.hexdigest())

    def read(self, name: str) -> Content:
        return self._item(int(name))[0]

    def labels(self, listing: Listing) -> Labels:
        values, origin = self._labels, "the data set"
        if all(value is None for value in values):
            raise NoLabels("its items are not (image, label) pairs, or dicts with a label")
        classes = self._class_names()
        if classes and all(type(value) is int and value < len(classes) for value in values):
            return Labels.from_indices(origin, values, classes)
        return Labels.from_numbers(origin, values)

    def _class_names(self) -> list[str]:
        """Return the names that torchvision or `datasets` declares. A Subset keeps them in its parent."""
        features = getattr(self.location, "features", None)
        if isinstance(features, Mapping):
            column = find_column(list(features), self.settings.label_column, LABEL_COLUMNS)
            return list(getattr(features.get(column), "names", ()))
        return list(getattr(getattr(self.location, "dataset", self.location), "classes", ()))

    def _item(self, index: int) -> tuple[Content, Any]:
        item, label, settings = self.location[index], None, self.settings
        if isinstance(item, Mapping):
            if not (key := find_column(list(item), settings.image_column, (*IMAGE_KEYS, "pixelvalues"))):
                raise UserError(f"Set data.image_column to the key of the images, one of: {', '.join(item)}.")
            item, label = item[key], item.get(find_column(list(item), settings.label_column, LABEL_COLUMNS))
        elif isinstance(item, tuple | list):
            item, label = item[0], item[1] if len(item) > 1 else None
        if isinstance(label, Tensor | np.ndarray | np.generic):
            label = label.tolist()
        return _content(item, index), label


def _content(image: Any, index: int) -> Content:
    if isinstance(image, bytes | Image.Image):
        return image
    if isinstance(image, str | os.PathLike):
        if not Path(image).is_file():
            raise UserError(f"Item {index} of the data set names the file {image}, which does not exist.")
        return read_file(os.fspath(image))
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    values = channels_last(np.array(image))
    if values.dtype.kind not in "buif" or values.ndim not in (2, 3) or values.shape[2:] > (4,):
        raise UserError(
            f"Item {index} of the data set is no image, but {list(values.shape)} values of {values.dtype}. "
            "Give a picture, or numbers in the shape [H, W], [H, W, C] or [C, H, W]."
        )
    return values


def _digest(image: Any) -> bytes:
    if isinstance(image, bytes):
        return xxh3_128(image).digest()
    is_array = isinstance(image, np.ndarray)
    form = (image.shape, image.dtype.str) if is_array else (image.size, image.mode, image.getpalette())
    return xxh3_128(repr(form).encode() + image.tobytes()).digest()
