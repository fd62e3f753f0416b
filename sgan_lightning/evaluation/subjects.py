"""What gets scored, batch by batch: a generator's images, or a set of images from elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.console import progress
from sgan_lightning.data import ImageSet, inspect_images
from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.references import Reals, StatisticsFile
from sgan_lightning.images import to_bytes
from sgan_lightning.interfaces import Generator, ImageSpec, Sampler, sample_with_extras
from sgan_lightning.models.drawing import Drawer, Precision, choose_dtype

T = TypeVar("T")


def batch_size(spec: ImageSpec) -> int:
    """Return how many images are scored at once. The random draws depend on it, so the device does not."""
    return min(max(2**20 // (spec.height * spec.width), 4), 64)


def seeded(device: torch.device, *key: int) -> AbstractContextManager[None]:
    """Return a block whose random numbers follow from `key` alone, and which leaves training's unchanged."""
    return own_randomness(device, int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0]))


def in_batches(
    description: str, count: int, batch: int, compute: Callable[[range], T]
) -> Iterator[tuple[range, T]]:
    """Yield each batch of `range(count)` with its result, in order. The ranks share out the work."""
    batches = [range(start, min(start + batch, count)) for start in range(0, count, batch)]
    rank, world = ranks.rank(), ranks.count()
    with progress(description, count) if rank == 0 else nullcontext(lambda _: None) as advance:
        for first in range(0, len(batches), world):
            turn = batches[first : first + world]
            results = ranks.gather([compute(rows) for rows in turn[rank : rank + 1]])
            for rows, (result,) in zip(turn, results[: len(turn)], strict=True):
                yield rows, result
                advance(len(rows))


def class_names(labels: Tensor, spec: ImageSpec) -> list[str]:
    """Return the class of each row of one-hot labels."""
    if not ((labels == 1).any(1) & (labels.count_nonzero(1) == 1)).all():
        raise UserError("A metric needs each image to have one class, but these have label vectors.")
    return [spec.classes[index] for index in labels.argmax(1).tolist()]


def sampler_for(generator: Generator, reals: Reals) -> Sampler | None:
    """Return how to draw a generator that takes any of these reals' extras, or else None."""
    takes_any = isinstance(reals, ImageSet) and reals.extra_files.keys() & set(generator.extras)
    return sample_with_extras if takes_any else None


class Generated:
    """Generated images, each fixed by the seed and its index. About `expected` of them will be drawn."""

    def __init__(
        self,
        generator: Generator,
        reals: Reals,
        device: torch.device,
        seed: int,
        precision: Precision = "auto",
        expected: int = 0,
        sample: Sampler | None = None,
    ) -> None:
        self.sample = sample or sampler_for(generator, reals)
        self.generator, self.reals, self.device, self.seed = generator, reals, device, seed
        self.spec, batches = generator.spec, expected // batch_size(generator.spec) // ranks.count()
        self.drawer = Drawer(generator, choose_dtype(generator, device, precision), batches, may_compile=True)

    def count(self, wanted: int) -> int:
        return wanted

    def protocol(self) -> dict[str, Any]:
        protocol = {"seed": self.seed, "noise": "random", "truncation": None, "precision": self.drawer.dtype}
        unknown = isinstance(self.reals, StatisticsFile) and self.reals.label_values is None
        return protocol | ({"labels": "equal shares"} if self.spec.classes and unknown else {})

    def apply(self, compute: Callable[[Tensor, Tensor], Tensor], rows: range) -> Tensor:
        """Return `compute(z, labels)` for rows that begin a batch and stay within it."""
        # A whole batch is always drawn, so that asking for fewer images gives the first of the same ones.
        batch = batch_size(self.spec)
        with seeded(self.device, self.seed, rows.start):
            z = torch.randn(batch, self.generator.z_dim)
            labels = torch.zeros(batch, 0)
            if self.spec.classes:
                labels = self.reals.labels(torch.randint(len(self.reals), (batch,)).tolist())
            return compute(z.to(self.device), labels.to(self.device))[: len(rows)]

    def pixels(self, rows: range) -> Tensor:
        if self.sample:
            return self._sampled(self.sample, rows)

        def draw(z: Tensor, labels: Tensor) -> Tensor:
            # Large images are twice as quick on a CPU when a few at a time stay in its caches.
            area = self.spec.height * self.spec.width
            size = max(2**17 // area, 1) if self.device.type == "cpu" and area >= 128**2 else len(z)
            parts = (slice(start, start + size) for start in range(0, len(rows), size))
            return torch.cat([self.drawer(z[part], labels[part]) for part in parts])

        return self.apply(draw, rows)

    def _sampled(self, sample: Sampler, rows: range) -> Tensor:
        """Draw for whole reals: those whose labels `apply` takes."""
        if not isinstance(self.reals, ImageSet):
            raise UserError("This variant draws from real images, which a file of statistics does not hold.")
        with seeded(self.device, self.seed, rows.start):
            z = torch.randn(batch_size(self.spec), self.generator.z_dim)
            chosen = torch.randint(len(self.reals), (len(z),))[: len(rows)].tolist()
            reals = self.reals.batch(chosen, self.device)
            return to_bytes(sample(self.generator, z[: len(rows)].to(self.device), reals))

    def classes(self, count: int) -> list[str]:
        size = batch_size(self.spec)
        batches = [range(start, start + size) for start in range(0, count, size)]
        labels = torch.cat([self.apply(lambda _, labels: labels, rows) for rows in batches])
        return class_names(labels[:count], self.spec)


class Stored:
    """A set's images in a seeded order, so that the first few are a fair sample of a sorted set."""

    def __init__(self, images: ImageSet, device: torch.device, seed: int) -> None:
        self.images, self.device, self.seed = images, device, seed
        self.spec = images.spec
        self.order = np.random.default_rng(seed).permutation(len(images))

    def count(self, wanted: int) -> int:
        return min(wanted, len(self.images))

    def protocol(self) -> dict[str, Any]:
        ranges = self.images.value_ranges
        return {"seed": self.seed} | ({"range": ranges} if ranges else {})

    def pixels(self, rows: range) -> Tensor:
        return self.images.read(self.order[rows].tolist())[0].to(self.device)

    def classes(self, count: int) -> list[str]:
        try:
            labelled = inspect_images(replace(self.images.settings, conditional=True))[0]
        except UserError as error:
            raise UserError(f"A metric needs the classes of the images that it scores. {error}") from error
        return class_names(labelled.labels(self.order[:count].tolist()), labelled.spec)


Subject: TypeAlias = Generated | Stored
