"""Gives one metric its features, and records in the protocol what it read."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.data import ImageSet
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.features import FakeFeatures, choose, real_features
from sgan_lightning.evaluation.subjects import Generated, batch_size, in_batches
from sgan_lightning.interfaces import Generator
from sgan_lightning.interfaces.metric import Extractor, Metric


class RecordedTrial:
    """The `Trial` that metrics get."""

    def __init__(self, metric: Metric, reference: ImageSet, shared: FakeFeatures) -> None:
        self._metric, self._reference, self._shared = metric, reference, shared
        self._subject = subject = shared.subject
        self._samples = subject.count(metric.samples)
        self.device = subject.device
        self.mirrored = reference.settings.mirror
        self.protocol: dict[str, Any] = {
            "images": [subject.spec.channels, subject.spec.height, subject.spec.width],
            "samples": self._samples,
            **subject.protocol(),
        }

    @property
    def generator(self) -> Generator:
        return self._generated.generator

    def fake_features(self) -> Tensor:
        return self._shared.by_extractor[self._extractor()][: self._samples]

    def real_features(self, most: int | None = None, *, flip: bool = False) -> Tensor:
        indices = choose(self._reference, most)
        self.protocol |= {"reference": self._reference.fingerprint, "reference_samples": len(indices)}
        if ranges := self._reference.value_ranges:
            self.protocol["reference_range"] = ranges
        return real_features(self._reference, indices, flip, self._extractor(), self._shared.networks)

    def real_labels(self, most: int | None = None) -> Tensor:
        return self._reference.labels(choose(self._reference, most))

    def fakes(self, indices: Sequence[int]) -> Tensor:
        return self._shared.pixels(indices)

    def reals(self, indices: Sequence[int]) -> Tensor:
        return self._reference.read(list(indices))[0]

    def over_latents(self, description: str, compute: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        apply = partial(self._generated.apply, compute)
        return _join(description, self._samples, batch_size(self._subject.spec), apply)

    def over_rows(
        self, description: str, rows: Tensor, batch: int, compute: Callable[[Tensor], Tensor]
    ) -> Tensor:
        return _join(
            description, len(rows), batch, lambda some: compute(rows[some.start : some.stop].to(self.device))
        )

    @property
    def _generated(self) -> Generated:
        if not isinstance(self._subject, Generated):
            raise UserError(f"{type(self._metric).__name__} scores a model, not a set of images.")
        return self._subject

    def _extractor(self) -> Extractor:
        extractor = self._metric.extractor
        if extractor is None:
            raise TypeError(f"{type(self._metric).__name__} asks for features but sets no `extractor`.")
        self.protocol |= extractor.protocol(self._subject.spec)
        return extractor


def _join(description: str, count: int, batch: int, compute: Callable[[range], Tensor]) -> Tensor:
    batches = in_batches(description, count, batch, lambda rows: compute(rows).cpu())
    return torch.cat([block for _, block in batches])
