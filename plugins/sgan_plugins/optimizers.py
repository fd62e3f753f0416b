"""Optimisers. Their rates and betas are the variant's."""

from typing import Annotated, Any, TypeAlias

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn

from sgan_lightning.interfaces import Optimizer
from sgan_plugins.muon import FusedMuon

Momentum: TypeAlias = Annotated[float, Field(ge=0, lt=1)]


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015).

    Args:
        eps: What is added to the root of the squared gradients, so that no step divides by zero.
    """

    def __init__(self, *, eps: PositiveFloat = 1e-8) -> None:
        self.eps = eps

    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, eps=self.eps, fused=True)


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        weight_decay: Each step shrinks the weights by this share, multiplied by the learning rate.
    """

    def __init__(self, *, weight_decay: NonNegativeFloat = 0.01, **settings: Any) -> None:
        super().__init__(**settings)
        self.weight_decay = weight_decay

    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(parameters, eps=self.eps, weight_decay=self.weight_decay, fused=True)


class RMSprop(Optimizer):
    """RMSprop (Tieleman and Hinton, 2012), with beta1 as its momentum and beta2 as its decay.

    Args:
        eps: What is added to the root of the squared gradients, so that no step divides by zero.
    """

    def __init__(self, *, eps: PositiveFloat = 1e-8) -> None:
        self.eps = eps

    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(parameters, eps=self.eps)

    def tune(self, group: dict[str, Any], lr: float, betas: tuple[float, float]) -> None:
        # Above 0, so that the state has a momentum from the start, in case a schedule raises it later.
        group.update(lr=lr, momentum=max(betas[0], 1e-30), alpha=betas[1])


class Muon(Optimizer):
    """Muon (Jordan et al., 2024): orthogonalised steps for matrices and kernels, and Adam for the rest.

    Args:
        momentum: How much of the matrices' momentum survives a step.
        scale: How large an orthogonalised step is: its root mean square, divided by the learning rate.
            For Adam that is about 0.2 with momentum, and 1 without.
        weight_decay: Each step shrinks the weights by this share, multiplied by the learning rate.
    """

    def __init__(
        self, *, momentum: Momentum = 0.7, scale: PositiveFloat = 1, weight_decay: NonNegativeFloat = 0
    ) -> None:
        self.momentum, self.scale, self.weight_decay = momentum, scale, weight_decay

    def build(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        group = {"params": parameters, "momentum": self.momentum, "scale": self.scale}
        return FusedMuon([group], weight_decay=self.weight_decay, fused=True)
