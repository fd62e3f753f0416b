"""The point in W that truncation pulls towards."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor

from sgan_lightning.interfaces import StyleGenerator

Centre: TypeAlias = Literal["cluster", "class", "saved"]

SAMPLES = 4096


class ClassCentres:
    """Each class's mean w, estimated from fixed latents on first use (Dobler et al., 2022).

    The one centre that most generators save lies between the classes, so truncating towards it blends them.
    """

    def __init__(self, generator: StyleGenerator) -> None:
        self.generator = generator
        self.known: dict[int, Tensor] = {}

    def __call__(self, labels: Tensor) -> Tensor:
        """[N, num_classes] to [N, w_dim]. A label that is no mixture of classes keeps the saved centre."""
        used = labels.any(0).nonzero().flatten().tolist()
        for index in set(used) - set(self.known):
            self.known[index] = self._estimate(index, labels)
        saved = self.generator.w_centre(labels).expand(len(labels), -1)
        if not used:
            return saved
        mixed = labels[:, used] @ torch.stack([self.known[index] for index in used]).to(labels)
        return mixed.where((labels.sum(1, keepdim=True) - 1).abs() < 1e-3, saved)

    @torch.no_grad()
    def _estimate(self, index: int, like: Tensor) -> Tensor:
        z = torch.randn(SAMPLES, self.generator.z_dim, generator=torch.Generator().manual_seed(0))
        labels = like.new_zeros(SAMPLES, like.shape[1])
        labels[:, index] = 1
        return self.generator.map(z.to(like), labels).mean(0)
