"""Keeps a generator's pixels within the range of an image."""

import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.interfaces import Pass, Regularizer, Scheduled, device_scalar


class Overflow(Regularizer):
    """The mean square of what lies beyond [-1, 1]. A clipped pixel gets no other gradient.

    Args:
        weight: How strongly the penalty counts.
    """

    player = "generator"
    replayable = True

    def __init__(self, *, weight: Scheduled = 10) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, batch: Pass) -> Tensor:
        beyond = F.relu(batch.fakes.abs() - 1).square().mean()
        return device_scalar(self.weight, batch.clock, beyond) * beyond
