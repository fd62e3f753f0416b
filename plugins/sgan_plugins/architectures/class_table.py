"""Class embeddings that start from a pretrained network's view of each class (Sauer et al., 2022)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from sgan_lightning import ranks
from sgan_lightning.nn import normalize


class ClassTable(nn.Module):
    """A trainable row for each class. A row is random, and `blank`, until it is filled or loaded."""

    def __init__(self, num_classes: int, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(num_classes, features))
        self.blank = torch.ones(num_classes, dtype=torch.bool, device="cpu")

    @property
    def is_blank(self) -> bool:
        return bool(self.blank.any())

    def forward(self, labels: Tensor) -> Tensor:
        return labels @ self.weight

    @torch.no_grad()
    def fill(self, rows: Tensor) -> None:
        """Set the blank rows, or all if none is blank.

        Rows of another width go through a fixed random projection, which about keeps their angles.
        """
        if rows.shape != self.weight.shape:
            shape = rows.shape[1], self.weight.shape[1]
            projection = torch.randn(shape, generator=torch.Generator().manual_seed(0))
            rows = normalize(rows @ projection.to(rows))
        chosen = self.blank if self.is_blank else ~self.blank
        self.weight[chosen] = rows[chosen].to(self.weight)
        self.blank[:] = False

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        # Fine-tuning loads the rows of new classes with the values that they already have.
        if (loaded := state_dict.get(f"{prefix}weight")) is not None and loaded.shape == self.weight.shape:
            self.blank &= (loaded.cpu() == self.weight.cpu()).all(1)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def blank_tables(network: nn.Module) -> list[ClassTable]:
    return [module for module in network.modules() if isinstance(module, ClassTable) and module.is_blank]


def class_means(batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Average features [N, F] by their labels [N, classes], over all ranks, into [classes, F].

    Means are centred and normalised, because similar classes have nearly the same raw features.
    """
    sums: Any = 0
    counts: Any = 0
    for features, labels in batches:
        sums, counts = sums + labels.T @ features, counts + labels.abs().sum(0)[:, None]
    ranks.average([sums, counts])
    means = torch.where(counts > 0, sums / counts, sums.sum(0) / counts.sum())
    return normalize(means - means.mean(0))
