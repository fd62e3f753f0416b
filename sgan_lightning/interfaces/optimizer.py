"""Optimisers."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import nn

from sgan_lightning.interfaces.part import Part


class Optimizer(Part, ABC):
    """Builds one player's torch optimiser. Rates and betas are the variant's, and follow the clock."""

    @abstractmethod
    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer: ...

    def tune(self, group: dict[str, Any], lr: float, betas: tuple[float, float]) -> None:
        """Put the coming step's settings into one of the parameter groups."""
        group["lr"] = lr
        if "betas" in group:
            group["betas"] = betas
