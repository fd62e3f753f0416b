"""Prepared images and their labels, by index."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.data.decoding import Unreadable, decode
from sgan_lightning.data.fitting import Frame
from sgan_lightning.data.preparation import RECORD
from sgan_lightning.data.settings import DataSettings
from sgan_lightning.data.sources import Source
from sgan_lightning.data.survey import spread
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec

# A model file carries the sample, so it stays small.
SAMPLED_LABELS = 1024
SAMPLED_NUMBERS = 1 << 17


@dataclass(frozen=True)
class ImageSet:
    """Made by `open_images`. Whatever grows with the set is mapped on first use and never pickled."""

    spec: ImageSpec
    settings: DataSettings  # with every `auto` filled in
    fingerprint: str  # of the pixels, their order and any labels in use
    entry: Path  # in the cache
    source: Source | None  # None if the entry holds the pixels
    label_file: Path | None

    def __len__(self) -> int:
        return len(self._rows)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def read(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """uint8 [N, C, H, W] pixels, channels-last in memory, and their labels."""
        if self.source is None:
            pixels = self._pixels[self._rows[_as_array(indices)]]
        else:
            pixels = np.empty((len(indices), *self._frame.shape), np.uint8)
            for position, index in enumerate(indices):
                pixels[position] = self._decode(self.source, self.name(index))
        return torch.from_numpy(pixels).permute(0, 3, 1, 2), self.labels(indices)

    def labels(self, indices: Sequence[int]) -> Tensor:
        """float32 [N, num_classes], without reading any pixels."""
        labels = torch.zeros(len(indices), self.spec.num_classes, dtype=torch.float32)
        if self._labels is None:
            return labels
        values = torch.from_numpy(self._labels[_as_array(indices)])
        return values if values.ndim == 2 else labels.scatter_(1, values.long()[:, None], 1.0)

    def label_sample(self) -> Tensor | None:
        """float32 [K, num_classes]: a fixed, even sample of the label vectors; None for classes."""
        if self._labels is None or self._labels.ndim == 1:
            return None
        rows = min(SAMPLED_LABELS, max(SAMPLED_NUMBERS // self.spec.num_classes, 16))
        return self.labels(spread(len(self), rows).tolist())

    def name(self, index: int) -> str:
        """An image's path within its folder or zip, or its row number in a table."""
        return self._names[self._rows[index]].decode(errors="surrogatepass")

    @property
    def names(self) -> list[str]:
        return [self.name(index) for index in range(len(self))]

    def _decode(self, source: Source, name: str) -> np.ndarray:
        try:
            return self._frame.fit(decode(source.read(name)).picture)[0]
        except Unreadable as cause:
            raise UserError(f"{name} has changed while in use ({cause}). Put it back.") from None

    @cached_property
    def _frame(self) -> Frame:
        return Frame.of(self.spec, self.settings)

    @cached_property
    def _rows(self) -> np.ndarray:
        """The entry's rows that are not broken images."""
        return np.flatnonzero(np.memmap(self.entry / "records.bin", RECORD, "r")["width"])

    @cached_property
    def _pixels(self) -> np.ndarray:
        return np.memmap(self.entry / "pixels.bin", np.uint8, "r").reshape(-1, *self._frame.shape)

    @cached_property
    def _names(self) -> np.ndarray:
        return np.load(self.entry / "names.npy", mmap_mode="r")

    @cached_property
    def _labels(self) -> np.ndarray | None:
        return np.load(self.label_file, mmap_mode="r") if self.label_file else None


def _as_array(indices: Sequence[int]) -> np.ndarray:
    return np.asarray(indices).astype(np.int64)
