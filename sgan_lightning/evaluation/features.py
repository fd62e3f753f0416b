"""Gives metrics their features, extracted once: the fakes' for all together, and the reals' into a cache."""

import hashlib
import json
import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.data import ImageSet, cache
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.references import Reals
from sgan_lightning.evaluation.subjects import Generated, Stored, Subject, batch_size, class_names, in_batches
from sgan_lightning.files import cache_dir, replacing
from sgan_lightning.interfaces import Generator, ImageSpec
from sgan_lightning.interfaces.metric import Extractor, Metric, Statistics
from sgan_lightning.nn import full_precision

KEPT_BYTES = 2**28


class Networks:
    """Extractors, loaded when first used. They leave the device with this object, as a scoring ends."""

    def __init__(self, spec: ImageSpec, device: torch.device) -> None:
        self.spec, self.device = spec, device
        self.load = lru_cache(None)(lambda extractor: extractor.load(spec, device))

    def extract(self, extractor: Extractor, pixels: Tensor) -> Tensor:
        with full_precision():  # so that scores compare with published ones, and between cards
            return self.load(extractor)(pixels.to(self.device)).float().cpu()


class FakeFeatures:
    """One pass over the subject's images that serves every metric."""

    def __init__(self, subject: Subject, metrics: Iterable[Metric], networks: Networks) -> None:
        self.subject, self.networks = subject, networks
        self.counts: dict[Extractor, int] = {}
        self._kept: dict[int, Tensor] = {}  # the first batches' pixels, by their first row
        for metric in metrics:
            if metric.extractor is not None:
                count = subject.count(metric.samples)
                self.counts[metric.extractor] = max(self.counts.get(metric.extractor, 0), count)

    @cached_property
    def by_extractor(self) -> Mapping[Extractor, Tensor]:
        features: dict[Extractor, Tensor] = {}
        most, batch = max(self.counts.values()), batch_size(self.subject.spec)
        for rows, blocks in in_batches("Scoring images", most, batch, self._extract):
            for (extractor, count), block in zip(self.counts.items(), blocks, strict=True):
                if block is not None:
                    if rows.start == 0:
                        features[extractor] = block.new_empty(count, block.shape[1])
                    features[extractor][rows.start : rows.stop] = block
        return features

    def pixels(self, indices: Sequence[int]) -> Tensor:
        """Return the images behind those rows. Each batch that was not kept is drawn again, once."""
        size, images = batch_size(self.subject.spec), dict[int, Tensor]()
        for start, group in groupby(sorted(indices), lambda index: index - index % size):
            wanted = list(group)
            batch = self._kept.get(start)
            if batch is None or start + len(batch) <= wanted[-1]:
                batch = self.subject.pixels(range(start, wanted[-1] + 1))
            images |= {index: batch[index - start].cpu().clone() for index in wanted}
        return torch.stack([images[index] for index in indices])

    def _extract(self, rows: range) -> list[Tensor | None]:
        pixels = self.subject.pixels(rows)
        if pixels.is_cpu and rows.stop * pixels[0].numel() <= KEPT_BYTES:
            self._kept[rows.start] = pixels
        return [
            self.networks.extract(extractor, pixels[: count - rows.start]) if rows.start < count else None
            for extractor, count in self.counts.items()
        ]


def with_float64(device: torch.device) -> torch.device:
    return torch.device("cpu") if device.type == "mps" else device


def gaussian(features: Tensor, device: torch.device) -> Statistics:
    """Return the mean and covariance of features [N, D] in float64, reading a block at a time."""
    if len(features) < 2:
        raise UserError("A Fréchet distance needs 2 images a side, but has only 1.")
    blocks, device = features.split(4096), with_float64(device)
    mean = torch.stack([block.to(device).double().sum(0) for block in blocks]).sum(0) / len(features)
    covariance = mean.new_zeros(len(mean), len(mean))
    for block in blocks:
        centred = block.to(device).double() - mean
        covariance.addmm_(centred.T, centred)
    return Statistics(mean.cpu(), covariance.cpu() / (len(features) - 1), len(features))


def choose(reals: ImageSet, most: int | None) -> list[int]:
    """Return all of a set's indices, or the same random `most` of them every time."""
    return sorted(np.random.default_rng(0).permutation(len(reals))[:most].tolist())


def real_features(reals: ImageSet, indices: list[int], extractor: Extractor, networks: Networks) -> Tensor:
    """Return features [len(indices), D], mapped from the cache since they may not fit in memory."""
    key = json.dumps([reals.fingerprint, extractor.protocol(networks.spec), indices], sort_keys=True)
    path = cache_dir("features") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.float32"

    def extract(rows: range) -> Tensor:
        return networks.extract(extractor, reals.read(indices[rows.start : rows.stop])[0])

    _lease, cached = cache.Lease(path), cache.is_whole(path)
    if not all(ranks.gather(cached)):
        batches = in_batches("Reading real images", len(indices), batch_size(reals.spec), extract)
        # Nodes may not share a disk, so each has one writer.
        place = socket.gethostname(), str(path)
        writes = ranks.gather(place).index(place) == ranks.rank() and not cached
        with (
            replacing(path) if writes else nullcontext(Path(os.devnull)) as target,
            target.open("wb") as file,
        ):
            file.writelines(block.numpy().tobytes() for _, block in batches)
        if writes:
            cache.seal(path)
            cache.make_room(0)  # its size was not known beforehand
        ranks.gather(None)  # wait for the writer
    return torch.from_numpy(np.memmap(path, np.float32, mode="c")).view(len(indices), -1)


class RecordedTrial:
    """The `Trial` that one metric gets. It records in the protocol what the metric read."""

    def __init__(
        self, metric: Metric, reference: Reals, shared: FakeFeatures, held_out: ImageSet | None = None
    ) -> None:
        self._metric, self._given, self._shared = metric, reference, shared
        self._subject = subject = shared.subject
        self._samples = subject.count(metric.samples)
        self.device = subject.device
        self.protocol: dict[str, Any] = {
            "images": [subject.spec.channels, subject.spec.height, subject.spec.width],
            "samples": self._samples,
            **subject.protocol(),
        }
        self.held_out: RecordedTrial | None = None
        if held_out is not None:
            self.held_out = RecordedTrial(metric, held_out, shared)
            self.protocol |= {"held_out": held_out.fingerprint, "held_out_samples": len(held_out)}

    @classmethod
    def of_reals(cls, metric: Metric, reals: ImageSet, networks: Networks) -> "RecordedTrial":
        """Return a trial that is only for reading the real images."""
        return cls(metric, reals, FakeFeatures(Stored(reals, networks.device, 0), [], networks))

    @property
    def generator(self) -> Generator:
        return self._generated.generator

    def fake_features(self) -> Tensor:
        return self._shared.by_extractor[self._extractor()][: self._samples]

    def real_features(self, most: int | None = None) -> Tensor:
        indices = choose(self._reference, most)
        self.protocol |= {"reference": self._reference.fingerprint, "reference_samples": len(indices)}
        if ranges := self._reference.value_ranges:
            self.protocol["reference_range"] = ranges
        return real_features(self._reference, indices, self._extractor(), self._shared.networks)

    def real_statistics(self) -> Statistics:
        if isinstance(self._given, ImageSet):
            return gaussian(self.real_features(), self.device)
        self.protocol |= self._given.protocol
        return self._given.statistics

    def real_labels(self, most: int | None = None) -> Tensor:
        return self._reference.labels(choose(self._reference, most))

    def real_classes(self, most: int | None = None) -> list[str]:
        return class_names(self.real_labels(most), self._reference.spec)

    def fake_classes(self) -> list[str]:
        return self._subject.classes(self._samples)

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
    def _reference(self) -> ImageSet:
        if not isinstance(self._given, ImageSet):
            raise TypeError(f"{type(self._metric).__name__} reads real images but unsets `needs_images`.")
        return self._given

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
