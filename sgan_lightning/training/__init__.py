"""The training step that every variant shares, and what a variant may build on."""

from sgan_lightning.interfaces import Batch
from sgan_lightning.training.growth import Growth
from sgan_lightning.training.module import GANModule
from sgan_lightning.training.passes import StyleMixing
from sgan_lightning.training.speed.fast_step import Acceleration
from sgan_lightning.training.strategy import GANStrategy

__all__ = ["Acceleration", "Batch", "GANModule", "GANStrategy", "Growth", "StyleMixing"]
