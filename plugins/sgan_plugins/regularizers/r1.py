"""R1 (Mescheder et al., 2018, eq. 9)."""

from typing import Annotated, TypeAlias

from pydantic import PositiveInt
from torch import Tensor

from sgan_lightning.interfaces import (
    Clock,
    Derived,
    ImageKind,
    Pass,
    Regularizer,
    Scheduled,
    device_scalar,
    value_at,
)
from sgan_lightning.nn import input_gradient

Gamma: TypeAlias = Annotated[Scheduled, Derived(lambda spec, batch: spec.height * spec.width / batch / 5000)]


def squared_gradient_norm(scores: Tensor, images: Tensor) -> Tensor:
    """Return ‖∇D‖² for each image, [N]."""
    return input_gradient(scores, images).square().sum((1, 2, 3))


def enlargement(batch: Pass) -> float:
    """Return f, the images' final side divided by their side in this stage.

    Penalties are defined on images of the final size, which a growing discriminator pools down. The f²
    pixels of a block share its gradient equally, so the norm by them is the stage-sized one over f.
    """
    return batch.discriminator.spec.height / batch.reals.shape[2]


class R1(Regularizer):
    """γ/2 · ‖∇D‖² on reals, taken before augmentation.

    Args:
        gamma: How strongly the penalty counts. The default, 0.0002 · pixels / batch, is worth a sweep.
        interval: How many steps pass between penalties.
    """

    player = "discriminator"
    input_gradients: tuple[ImageKind, ...] = ("reals",)
    replayable = True

    def __init__(self, *, gamma: Gamma = 10, interval: PositiveInt = 16) -> None:
        super().__init__()
        self.gamma, self.interval = gamma, interval

    def active(self, clock: Clock) -> bool:
        return value_at(self.gamma, clock) > 0

    def forward(self, batch: Pass) -> Tensor:
        penalty = batch.reals.new_zeros([])
        if "reals" in self.input_gradients:
            penalty = penalty + squared_gradient_norm(batch.real_judgement.score, batch.reals).mean()
        if "fakes" in self.input_gradients:
            penalty = penalty + squared_gradient_norm(batch.fake_judgement.score, batch.fakes).mean()
        return device_scalar(self.gamma, batch.clock, penalty) * penalty / (2 * enlargement(batch) ** 2)
