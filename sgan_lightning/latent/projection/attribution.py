"""Attribution (Karras et al., 2020, section 5.1): a model's own images project more exactly than others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import torch
from torch import Tensor

from sgan_lightning.models import Model
from sgan_lightning.models.model import Label

Verdict: TypeAlias = Literal["own", "unclear", "other"]

EACH = 8  # references with constant noise, and as many with random noise
MARGIN = 2  # so few references understate the worst case


def references(model: Model, label: Label) -> Tensor:
    """Images known to be the model's own, from seeds far beyond those that people type."""
    seeds = range(2**31, 2**31 + 2 * EACH)
    const = model.generate(seeds[:EACH], label=label)
    return torch.cat([const, model.generate(seeds[EACH:], label=label, noise="random")])


@dataclass(frozen=True)
class Thresholds:
    """The most LPIPS for each verdict. Random noise is only partly recovered, so real images may match it."""

    own: float
    unclear: float

    @classmethod
    def from_references(cls, lpips: Sequence[float]) -> Self:
        return cls(MARGIN * max(lpips[:EACH]), MARGIN * max(lpips))

    def verdict(self, lpips: float) -> Verdict:
        return "own" if lpips <= self.own else "unclear" if lpips <= self.unclear else "other"
