"""What gets scored: a generator's images, or a set of images from elsewhere."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.data import ImageSet
from sgan_lightning.evaluation.randomness import seeded
from sgan_lightning.images import to_bytes
from sgan_lightning.interfaces import Generator, ImageSpec


def batch_size(spec: ImageSpec) -> int:
    """Depends only on the images' shape, because the random draws depend on the batch size."""
    return min(max(2**20 // (spec.height * spec.width), 4), 64)


class Generated:
    """An endless sequence of generated images, each fixed by the seed and its index."""

    def __init__(self, generator: Generator, reals: ImageSet, device: torch.device, seed: int) -> None:
        self.generator, self.reals, self.device, self.seed = generator, reals, device, seed
        self.spec = generator.spec

    def count(self, wanted: int) -> int:
        return wanted

    def protocol(self) -> dict[str, Any]:
        return {"seed": self.seed, "noise": "random", "truncation": None}

    def apply(self, compute: Callable[[Tensor, Tensor], Tensor], rows: range) -> Tensor:
        """`compute(z, labels)` for rows that begin a batch and stay within it."""
        # A whole batch is always drawn, so that asking for fewer images gives the first of the same ones.
        batch = batch_size(self.spec)
        with seeded(self.device, self.seed, rows.start):
            z = torch.randn(batch, self.generator.z_dim)
            labels = torch.zeros(batch, 0)
            if self.spec.classes:
                labels = self.reals.labels(torch.randint(len(self.reals), (batch,)).tolist())
            return compute(z.to(self.device), labels.to(self.device))[: len(rows)]

    def pixels(self, rows: range) -> Tensor:
        def draw(z: Tensor, labels: Tensor) -> Tensor:
            # Large images are twice as quick on a CPU when a few at a time stay in its caches.
            area = self.spec.height * self.spec.width
            size = max(2**17 // area, 1) if self.device.type == "cpu" and area >= 128**2 else len(z)
            parts = (slice(start, start + size) for start in range(0, len(rows), size))
            return torch.cat([to_bytes(self.generator(z[part], labels[part])) for part in parts])

        return self.apply(draw, rows)


class Stored:
    """A set's images in a seeded order, so that the first few are a fair sample of a sorted set."""

    generator = None

    def __init__(self, images: ImageSet, device: torch.device, seed: int) -> None:
        self.images, self.device, self.seed = images, device, seed
        self.spec = images.spec
        self.order = np.random.default_rng(seed).permutation(len(images))

    def count(self, wanted: int) -> int:
        return min(wanted, len(self.images))

    def protocol(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def pixels(self, rows: range) -> Tensor:
        return self.images.read(self.order[rows].tolist())[0].to(self.device)


Subject: TypeAlias = Generated | Stored
