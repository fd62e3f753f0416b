"""Contract checks for any plugin, to call from its own tests. The built-in plugins pass the same ones.

    def test_my_generator():
        check_generator(MyGenerator(ImageSpec(3, 16, 16), width=8))

A check raises `AssertionError` with the broken rule. It runs on the CPU, leaves the global random
numbers as they were, and may change the plugin's running state and mode, so give it a small, fresh one.
"""

from sgan_lightning.testing.metrics import check_metric
from sgan_lightning.testing.networks import (
    check_discriminator,
    check_format,
    check_generator,
    check_growable,
    check_style_generator,
)
from sgan_lightning.testing.objective import (
    check_augmentation,
    check_loss,
    check_optimizer,
    check_regularizer,
    make_pass,
)
from sgan_lightning.testing.settings import check_settings
from sgan_lightning.testing.tape import Taped
from sgan_lightning.testing.toys import ToyDiscriminator, ToyExtractor, ToyGenerator

__all__ = [
    "Taped",
    "ToyDiscriminator",
    "ToyExtractor",
    "ToyGenerator",
    "check_augmentation",
    "check_discriminator",
    "check_format",
    "check_generator",
    "check_growable",
    "check_loss",
    "check_metric",
    "check_optimizer",
    "check_regularizer",
    "check_settings",
    "check_style_generator",
    "make_pass",
]
