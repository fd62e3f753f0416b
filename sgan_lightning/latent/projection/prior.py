"""Samples of W, which give the search its scale and its start, and a projected image its class."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.models import Model
from sgan_lightning.models.model import Label
from sgan_lightning.nn import full_precision

SAMPLES = 4096
THUMBNAIL = 32


class Prior:
    """Samples of W, of one class or all in turn. The first `candidates` are drawn, as possible starts."""

    @torch.no_grad()
    def __init__(self, model: Model, label: Label, seed: int, candidates: int) -> None:
        self.model, self.label, self.generator = model, label, model.style_generator("projection")
        z = torch.randn(SAMPLES, self.generator.z_dim, generator=torch.Generator().manual_seed(seed))
        self.labels = model.labels(range(SAMPLES), label)
        with full_precision():
            self.w = self.generator.map(z.to(model.device), self.labels)
        self.deviation = float(self.w.var(0).mean().sqrt())  # of one coordinate
        self.candidates = self.w[:candidates]

    @torch.no_grad()
    def starts(self, targets: Tensor, count: int) -> list[Tensor]:
        """Up to `count` of [N, w_dim]: the generator's own guess, then the samples of nearest thumbnail."""
        encoded = self.generator.encode(targets, self.labels[: len(targets)] * (self.label is not None))
        found = [] if encoded is None else [encoded.clone()]
        if len(found) < count:
            order = torch.cdist(_thumbnails(targets), self._drawn).argsort(1)
            found += [self.candidates[nearest] for nearest in order.T[: count - len(found)]]
        return found

    def labels_near(self, w: Tensor) -> Tensor:
        return self.labels[torch.cdist(w, self.w).argmin(1)]

    @cached_property
    @torch.no_grad()
    def _drawn(self) -> Tensor:
        batches = self.generator.broadcast(self.candidates).split(self.model.batch_size)
        return torch.cat([_thumbnails(self.model.synthesize(ws).clamp(-1, 1)) for ws in batches])


def _thumbnails(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images.cpu(), THUMBNAIL).flatten(1).to(images.device)
