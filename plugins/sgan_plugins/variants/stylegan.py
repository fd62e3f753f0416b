"""StyleGAN (Karras et al., 2019)."""

from typing import Any

from pydantic import PositiveFloat, PositiveInt

from sgan_lightning.interfaces import Growable, Player, Scheduled, Share, StyleGenerator
from sgan_lightning.training import GANModule, Growth, StyleMixing
from sgan_plugins.regularizers.labels import label_terms


class StyleGAN(GANModule):
    """StyleGAN: progressive growing, with style mixing among the layers grown so far."""

    generator_needs = (StyleGenerator, Growable)
    discriminator_needs = (Growable,)
    generator_lr: Scheduled = 0.001
    discriminator_lr: Scheduled = 0.001
    first: Player = "discriminator"
    ema_half_life_kimg: Scheduled = 10
    ema_rampup: PositiveFloat | None = None

    def __init__(
        self,
        *parts: Any,
        start_resolution: PositiveInt | None = 8,
        fade_kimg: Scheduled = 600,
        stable_kimg: Scheduled = 600,
        mixing: Share = 0.9,
        **settings: Any,
    ) -> None:
        super().__init__(*parts, **settings)
        self.growth = Growth.starting_at(start_resolution, self.generator.spec, stable_kimg, fade_kimg)
        self.mixing = StyleMixing(mixing)
        for name, term in label_terms(self.discriminator).items():
            self.add_term(name, term)
