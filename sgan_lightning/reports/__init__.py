"""Reports on run folders: comparisons, and a run's grids as a video."""

from sgan_lightning.reports.comparing import compare
from sgan_lightning.reports.comparison import Comparison

__all__ = ["Comparison", "compare"]
