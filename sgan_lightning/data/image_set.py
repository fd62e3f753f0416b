"""Gives prepared images and their labels by index."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.data.cache import Lease
from sgan_lightning.data.decoding import Change, Unreadable
from sgan_lightning.data.deep import RangeNeeded
from sgan_lightning.data.fitting import Frame
from sgan_lightning.data.preparation import RECORD, digest, spread
from sgan_lightning.data.settings import DataSettings
from sgan_lightning.data.source import Source
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.images import to_float
from sgan_lightning.interfaces import Batch, ImageSpec

RETRY_SECONDS = (0.5, 2, 5)  # a network folder may be gone for a moment
SAMPLED_LABELS = 1024
SAMPLED_NUMBERS = 1 << 17


@dataclass(eq=False)
class ImageSet:
    """The images that `open_images` has prepared. What grows with the set is mapped, never pickled."""

    spec: ImageSpec
    settings: DataSettings  # with every `auto` filled in
    fingerprint: str  # of the pixels, their order, any labels in use and any extras
    entry: Path  # in the cache
    source: Source | None  # None if the entry holds the pixels
    label_file: Path | None
    frame: Frame
    leases: tuple[Lease, ...]
    extra_files: dict[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._records = np.memmap(self.entry / "records.bin", RECORD, "r")
        self._rows = np.flatnonzero(self._records["width"])  # those that are not broken images
        self._names = np.load(self.entry / "names.npy", mmap_mode="r")
        self._labels = np.load(self.label_file, mmap_mode="r") if self.label_file else None
        self._extras = {name: np.load(file, mmap_mode="r") for name, file in self.extra_files.items()}
        if self.source is None:
            self._pixels = np.memmap(self.entry / "pixels.bin", np.uint8, "r").reshape(-1, *self.frame.shape)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return ImageSet, tuple(getattr(self, each.name) for each in fields(self))

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return uint8 [N, C, H, W] pixels, channels-last in memory, and their labels."""
        return torch.from_numpy(self.pixels(indices)).permute(0, 3, 1, 2), self.labels(indices)

    def pixels(self, indices: Sequence[int]) -> np.ndarray:
        """Return uint8 [N, H, W, C] pixels."""
        if self.source is None:
            return self._pixels[self._rows[np.asarray(indices, np.int64)]]
        pixels = np.empty((len(indices), *self.frame.shape), np.uint8)
        for position, index in enumerate(indices):
            pixels[position] = self._decode(self.source, index)
        return pixels

    def labels(self, indices: Sequence[int]) -> Tensor:
        """Return float32 [N, num_classes] labels, without reading any pixels."""
        labels = torch.zeros(len(indices), self.spec.num_classes, dtype=torch.float32)
        if self._labels is None:
            return labels
        values = torch.from_numpy(self._labels[np.asarray(indices, np.int64)])
        return values if values.ndim == 2 else labels.scatter_(1, values.long()[:, None], 1.0)

    def extras(self, indices: Sequence[int], mirrored: Sequence[bool]) -> dict[str, Tensor]:
        """Return the `index` of these images, whether they are `mirrored`, and the source's extras."""
        found = {"index": torch.tensor(indices), "mirrored": torch.tensor(mirrored)}
        for name, rows in self._extras.items():
            found[name] = extra = torch.from_numpy(rows[np.asarray(indices, np.int64)])
            if extra.dtype == torch.uint8:  # a picture, which is mirrored with its image
                extra = to_float(extra.permute(0, 3, 1, 2))
                found[name] = extra.flip(3).where(found["mirrored"][:, None, None, None], extra)
        return found

    def batch(self, indices: Sequence[int], device: torch.device | str = "cpu") -> Batch:
        """Return images as a training step gets them, with their labels and extras."""
        pixels, labels = self.read(indices)
        extras = self.extras(indices, [False] * len(indices))
        return Batch(to_float(pixels), labels, extras).map(lambda tensor: tensor.to(device))

    @property
    def label_values(self) -> Tensor:
        """Every image's class index [N], or its label vector [N, num_classes], which may be empty."""
        if self._labels is None:
            return torch.zeros(len(self), 0)
        values = torch.tensor(self._labels)
        return values if values.ndim == 2 else values.long()

    def label_sample(self) -> Tensor | None:
        """Return a fixed, even sample of the label vectors, [K, num_classes], or None for classes."""
        if self._labels is None or self._labels.ndim == 1:
            return None
        rows = min(SAMPLED_LABELS, max(SAMPLED_NUMBERS // self.spec.num_classes, 16))
        return self.labels(spread(len(self), rows).tolist())

    @property
    def value_ranges(self) -> dict[str, list[float]]:
        """The values that became black and white, by type of value. It is empty if all images are 8-bit."""
        scaled = (self._records["changes"] & Change.SCALED_TO_8_BITS.value).any()
        return {type: list(bounds) for type, bounds in (self.frame.ranges or {}).items() if scaled}

    @property
    def digests(self) -> list[bytes]:
        """A hash of each image's prepared pixels."""
        return [each.tobytes() for each in self._records["digest"][self._rows]]

    def name(self, index: int) -> str:
        """Return an image's path within its folder or zip, or its row number in a table."""
        return self._names[self._rows[index]].decode(errors="surrogatepass")

    @property
    def names(self) -> list[str]:
        return [self.name(index) for index in range(len(self))]

    def _decode(self, source: Source, index: int) -> np.ndarray:
        name, expected = self.name(index), self._records["digest"][self._rows[index]].tobytes()
        for pause in (0, *RETRY_SECONDS):
            time.sleep(pause)
            try:
                pixels, cause = self.frame.fit(self.frame.decode(source.read(name)).picture)[0], ""
                if digest(pixels.tobytes()) == expected:
                    return pixels
            except (Unreadable, RangeNeeded, UserError, OSError) as error:
                cause = str(error)
        cause = cause or "its pixels differ"
        raise UserError(f"{name} in {self.settings.source} has changed while in use ({cause}). Put it back.")


def read_image(
    path: str | Path, spec: ImageSpec, settings: DataSettings | None = None, whole: bool = False
) -> Tensor:
    """Read one file as training would, as uint8 [C, H, W], but at its own size if `whole`.

    `settings` gives the fit, filter and range.
    """
    frame = Frame.of(spec, settings or DataSettings(source=str(path)))
    try:
        decoded = frame.decode(user_path(path).read_bytes())
    except (OSError, Unreadable) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if whole:
        frame = replace(frame, width=decoded.picture.width, height=decoded.picture.height)
    return torch.from_numpy(frame.fit(decoded.picture)[0]).permute(2, 0, 1)
