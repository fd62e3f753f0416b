"""R3GAN (Huang et al., 2024)."""

from pydantic import PositiveFloat

from sgan_lightning.interfaces import Player, Scheduled
from sgan_lightning.training import GANModule
from sgan_r3gan.schedules import burn_in


class R3GAN(GANModule):
    """R3GAN: the discriminator steps first, each player draws its own reals, and settings burn in."""

    generator_lr: Scheduled = burn_in(2e-4, 5e-5)
    discriminator_lr: Scheduled = burn_in(2e-4, 5e-5)
    beta2: Scheduled = burn_in(0.9, 0.99)
    first: Player = "discriminator"
    fresh_reals: bool = True
    ema_half_life_kimg: Scheduled = burn_in(0, 500)
    ema_rampup: PositiveFloat | None = None
