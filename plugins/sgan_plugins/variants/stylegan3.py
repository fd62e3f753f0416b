"""StyleGAN3 (Karras et al., 2021)."""

from sgan_lightning.interfaces import Derived, Scheduled, StyleGenerator
from sgan_lightning.training import GANModule
from sgan_plugins.regularizers.r1 import R1


class StyleGAN3(GANModule):
    """StyleGAN3: no style mixing, and a generator that learns a little faster than the discriminator."""

    generator_needs = (StyleGenerator,)
    # The authors' advice, five times StyleGAN2-ADA's: 2 at 256 px and 32 at 1024 px, with a batch of 32.
    derived_defaults = ((R1, "gamma", Derived(lambda spec, batch: spec.height * spec.width / batch / 1000)),)

    generator_lr: Scheduled = 0.0025
