"""Many runs at once: planning and training a sweep, and comparing what came of it."""

from sgan_lightning.studies.comparing import compare
from sgan_lightning.studies.comparison import Comparison
from sgan_lightning.studies.sweeping import Sweep, sweep
from sgan_lightning.studies.timelapse import timelapse

__all__ = ["Comparison", "Sweep", "compare", "sweep", "timelapse"]
