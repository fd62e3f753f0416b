"""Settings for the shortest time to a good model."""

from typing import Annotated, Any

from pydantic import PositiveFloat

from sgan_lightning.interfaces import Derived, ImageSpec, Player, Schedule, Scheduled, Share, StyleGenerator
from sgan_lightning.training import GANModule, StyleMixing
from sgan_plugins.architectures.fast.generator import LEAK, FastGenerator, widest
from sgan_plugins.architectures.projected.discriminator import ProjectedDiscriminator
from sgan_plugins.regularizers.overflow import Overflow

DECAY_KIMG = 100


def falling_rate(rate: float, spec: ImageSpec) -> Schedule:
    """Make a schedule that halves each time the run grows four times as long, down to an eighth.

    `rate` is for 128 channels. Nothing depends on the run's length, so a run can be extended.
    """
    start = rate * (128 / widest(spec)) ** 0.5  # a step's effect on a layer grows as √fan_in
    return Schedule("kimg", {DECAY_KIMG * 4**halvings: start / 2**halvings for halvings in range(4)})


class Fast(GANModule):
    """One generator pass for both players, high rates, and a discriminator that learns faster.

    Unequal rates are from Heusel et al. (2017).
    """

    generator_needs = (StyleGenerator,)
    generator_lr: Annotated[Scheduled, Derived(lambda spec, batch: falling_rate(0.005, spec))] = 0.0025
    discriminator_lr: Annotated[Scheduled, Derived(lambda spec, batch: falling_rate(0.02, spec))] = 0.01
    first: Player = "discriminator"
    share_fakes: bool = True
    ema_half_life_kimg: Scheduled = 50
    ema_rampup: PositiveFloat | None = 0.1

    def __init__(self, *parts: Any, mixing: Share = 0.5, **settings: Any) -> None:
        super().__init__(*parts, **settings)
        self.mixing = StyleMixing(mixing)
        clips = isinstance(self.generator, FastGenerator) and self.generator.clip
        if clips and isinstance(self.discriminator, ProjectedDiscriminator):
            # Frozen features drive pixels into the clipped range, where only the leak shows how far.
            self.add_term("overflow", Overflow(weight=10 / LEAK**2))
