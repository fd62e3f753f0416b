"""StyleGAN2 (Karras et al., 2020a) and StyleGAN2-ADA (Karras et al., 2020b)."""

from typing import Annotated, Any, TypeAlias

from sgan_lightning.interfaces import Derived, Scheduled, Share, StyleGenerator
from sgan_lightning.training import GANModule, StyleMixing

AutoRate: TypeAlias = Annotated[
    Scheduled, Derived(lambda spec, batch: 0.002 if spec.resolution >= 1024 else 0.0025)
]


class StyleGAN2(GANModule):
    """StyleGAN2: one resolution throughout, style mixing, and an average with a fixed half-life."""

    generator_needs = (StyleGenerator,)
    ema_half_life_kimg: Scheduled = 10

    def __init__(self, *parts: Any, mixing: Share = 0.9, **settings: Any) -> None:
        super().__init__(*parts, **settings)
        self.mixing = StyleMixing(mixing)


class StyleGAN2ADA(GANModule):
    """StyleGAN2 for limited data: rates and averaging follow the resolution and the batch.

    The augmentation itself is a part, `augmentations.ada`, which any variant can take.
    """

    generator_needs = (StyleGenerator,)
    generator_lr: AutoRate = 0.0025
    discriminator_lr: AutoRate = 0.0025

    def __init__(self, *parts: Any, mixing: Share = 0.9, **settings: Any) -> None:
        super().__init__(*parts, **settings)
        self.mixing = StyleMixing(mixing)
