"""What a recipe names in place of the parts that it does without."""

from typing import Any

import numpy as np
from torch import Tensor

from sgan_lightning.data import DataSettings, Listing, Source
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Discriminator, Judgement, Loss

OWN_SAMPLES = "own-samples"


class OwnSamples(Source):
    """`own-samples` gives the recipe `encoder` no real images: samples replace its one blank image."""

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return isinstance(location, str) and location == OWN_SAMPLES

    def scan(self) -> Listing:
        return Listing(["blank"], "blank", notes=["It is a blank, which the model's own samples replace"])

    def read(self, name: str) -> np.ndarray:
        size = 4 if self.settings.resolution == "auto" else self.settings.resolution
        return np.zeros(size if isinstance(size, tuple) else (size, size), np.uint8)


class NoDiscriminator(Discriminator):
    """No discriminator, for a variant that freezes the generator."""

    def forward(self, images: Tensor, labels: Tensor) -> Judgement:
        raise UserError("A term needs a discriminator, and this recipe has none. Remove the term.")


class NoLoss(Loss):
    """No adversarial loss, for a variant that freezes the generator."""

    def generator(self, real: Tensor | None, fake: Tensor) -> Tensor:
        raise UserError("This variant trains by an adversarial loss. Give loss.name.")

    discriminator = generator
