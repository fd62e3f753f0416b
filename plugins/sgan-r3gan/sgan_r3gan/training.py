"""How R3GAN trains (Huang et al., 2024): its schedules, its loss and its two gradient penalties."""

from typing import Annotated

import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from sgan_lightning.interfaces import Derived, ImageSpec, Loss, Player, Schedule, Scheduled
from sgan_lightning.training import GANModule
from sgan_plugins.regularizers.r1 import R1, Gamma

BURN_IN_KIMG = 20_000


def burn_in(start: float, end: float) -> Schedule:
    """Make a setting move from `start` to `end` along half a cosine, and then stay."""
    return Schedule("kimg", {0: start, BURN_IN_KIMG: end}, "cosine")


def fitted_gamma(spec: ImageSpec, batch: int) -> Schedule:
    """Make a γ that starts near the paper's for faces (2 at 64 px, 150 at 256 px) and falls to a tenth."""
    start = 2 * (spec.height * spec.width / 64**2) ** 1.5
    return burn_in(start, start / 10)


class R3GAN(GANModule):
    """R3GAN: the discriminator steps first, each player draws its own reals, and settings burn in."""

    generator_lr: Scheduled = burn_in(2e-4, 5e-5)
    discriminator_lr: Scheduled = burn_in(2e-4, 5e-5)
    beta2: Scheduled = burn_in(0.9, 0.99)
    first: Player = "discriminator"
    fresh_reals: bool = True
    ema_half_life_kimg: Scheduled = burn_in(0, 500)
    ema_rampup: PositiveFloat | None = None


class Relativistic(Loss):
    """RpGAN (Jolicoeur-Martineau, 2019) ranks each fake against a real, so no one boundary can win."""

    relativistic = True
    replayable = True

    def generator(self, real: Tensor | None, fake: Tensor) -> Tensor:
        assert real is not None
        return F.softplus(real - fake)

    def discriminator(self, real: Tensor, fake: Tensor) -> Tensor:
        return F.softplus(fake - real)

    def overfitting(self, real: Tensor, fake: Tensor) -> Tensor:
        # Only differences within a pair are trained, so a logit's own sign says nothing.
        return (real - fake).sign().mean()


class R2(R1):
    """γ/2 · ‖∇D‖² on fakes, taken before augmentation (Mescheder et al., 2018)."""

    input_gradients = ("fakes",)
    replayable = True

    def __init__(self, *, gamma: Gamma = 10, interval: PositiveInt = 1) -> None:
        super().__init__(gamma=gamma, interval=interval)


class R1R2(R1):
    """γ/2 · ‖∇D‖² on both reals and fakes, under one γ: what makes the relativistic loss converge.

    Args:
        gamma: How strongly both penalties count. By default it starts at 2 · (pixels / 64²)^1.5 and falls
            to a tenth over 20,000 kimg. It is worth a sweep.
    """

    input_gradients = ("reals", "fakes")
    replayable = True

    def __init__(
        self, *, gamma: Annotated[Scheduled, Derived(fitted_gamma)] = 2, interval: PositiveInt = 1
    ) -> None:
        super().__init__(gamma=gamma, interval=interval)
