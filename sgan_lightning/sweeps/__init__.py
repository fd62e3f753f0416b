"""Sweeps: planning many runs from one command, and training them."""

from sgan_lightning.sweeps.running import Sweep, sweep

__all__ = ["Sweep", "sweep"]
