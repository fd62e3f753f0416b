"""Progressive GAN (Karras et al., 2018)."""

import math
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from sgan_lightning.interfaces import Clock, Growable, Player, Scheduled
from sgan_lightning.training import GANModule, Growth
from sgan_lightning.training.step import half_life_decay
from sgan_plugins.regularizers.labels import label_terms

HALF_LIFE_STEPS = math.log(0.5, 0.999)


class ProgressiveGAN(GANModule):
    """Progressive GAN: both networks grow from a low resolution, and the critic steps first.

    Args:
        label_weight: How strongly the cross-entropy terms count, if the critic predicts labels.
        ema_half_life_kimg: The averaged generator's half-life. With null it decays by 0.999 a step.
    """

    generator_needs = (Growable,)
    discriminator_needs = (Growable,)
    generator_lr: Scheduled = 0.001
    discriminator_lr: Scheduled = 0.001
    first: Player = "discriminator"
    ema_half_life_kimg: Scheduled | None = None  # type: ignore[assignment]
    ema_rampup: PositiveFloat | None = None

    def __init__(
        self,
        *parts: Any,
        start_resolution: PositiveInt | None = 4,
        fade_kimg: Scheduled = 600,
        stable_kimg: Scheduled = 600,
        label_weight: PositiveFloat = 1,
        **settings: Any,
    ) -> None:
        super().__init__(*parts, **settings)
        self.growth = Growth.starting_at(start_resolution, self.generator.spec, stable_kimg, fade_kimg)
        for name, term in label_terms(self.discriminator).items():
            self.add_term(name, term).weight = label_weight

    def average_decay(self, clock: Clock) -> float:
        if self.ema_half_life_kimg is None:
            return half_life_decay(clock, HALF_LIFE_STEPS * clock.batch / 1000, self.ema_rampup)
        return super().average_decay(clock)
