"""Makes the training step fast on a GPU. It builds on `step.py`, which knows nothing of it."""

from sgan_lightning.training.speed.fast_step import Acceleration, FastStep

__all__ = ["Acceleration", "FastStep"]
