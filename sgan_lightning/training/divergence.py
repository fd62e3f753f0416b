"""Counts the optimiser steps that were skipped, and ends a run in which one phase keeps failing."""

from collections import defaultdict

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.training.step import Values

MAX_STREAK = 5


class DivergedError(UserError):
    """Training cannot go on, because its numbers are no longer finite."""


class SkippedSteps:
    def __init__(self, count: int = 0) -> None:
        self.count = count
        self.unread: list[tuple[str, Tensor, Values]] = []
        self.streaks: dict[str, int] = defaultdict(int)

    def add(self, phase: str, gradient_norm: Tensor, values: Values) -> None:
        self.unread.append((phase, gradient_norm, values))

    def check(self) -> None:
        """Raise `DivergedError` if a phase keeps failing. This waits for the device."""
        unread, self.unread = self.unread, []
        flags = torch.stack([norm for _, norm, _ in unread]).isfinite().tolist() if unread else []
        for (phase, _, values), finite in zip(unread, flags, strict=True):
            self.count += not finite
            self.streaks[phase] = 0 if finite else self.streaks[phase] + 1
            if self.streaks[phase] >= MAX_STREAK:
                terms = [name for name in values.names if name.startswith("loss/")]
                broken = [name for name in terms if not values.get(name).isfinite()]
                culprit = " and ".join(broken) or "the gradient of " + " + ".join(terms)
                raise DivergedError(
                    f"Training stopped: {culprit} was not finite {MAX_STREAK} times in a row. Those steps "
                    "were skipped. Branch from a checkpoint with a lower rate or a stronger regulariser."
                )
