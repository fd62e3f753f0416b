"""The terms that keep a Wasserstein critic bounded."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from sgan_lightning.interfaces import Pass, Regularizer, Scheduled, device_scalar
from sgan_lightning.nn import input_gradient
from sgan_plugins.regularizers.r1 import enlargement


class GradientPenalty(Regularizer):
    """λ · (‖∇D‖ − γ)²/γ² at a random point between each real and its fake (Gulrajani et al., 2017).

    Args:
        weight: How strongly the penalty counts, which is λ.
        target: The slope γ that the critic is held to.
        interval: How many steps pass between penalties.
    """

    player = "discriminator"
    replayable = True

    def __init__(
        self, *, weight: Scheduled = 10, target: PositiveFloat = 1, interval: PositiveInt = 1
    ) -> None:
        super().__init__()
        self.weight, self.target, self.interval = weight, target, interval

    def forward(self, batch: Pass) -> Tensor:
        reals, fakes = batch.reals.detach(), batch.fakes.detach()
        blends = reals.lerp(fakes, torch.rand_like(reals[:, :1, :1, :1])).requires_grad_()
        gradient = input_gradient(batch.judge(blends, batch.labels).score, blends)
        slopes = torch.linalg.vector_norm(gradient, dim=(1, 2, 3))  # unlike sqrt, differentiable at 0
        penalty = (slopes / (self.target * enlargement(batch)) - 1).square().mean()
        return device_scalar(self.weight, batch.clock, penalty) * penalty


class Drift(Regularizer):
    """ε · D(real)², which ties down the critic's arbitrary zero (Karras et al., 2018, appendix A.1).

    Args:
        weight: How strongly the penalty counts, which is ε.
    """

    player = "discriminator"
    replayable = True

    def __init__(self, *, weight: Scheduled = 0.001) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, batch: Pass) -> Tensor:
        penalty = batch.real_judgement.score.square().mean()
        return device_scalar(self.weight, batch.clock, batch.reals) * penalty
