"""Reports on run folders: comparisons, and a run's grids as a video."""

from sgan_lightning.reports.comparing import compare
from sgan_lightning.reports.comparison import Comparison
from sgan_lightning.reports.curves import curves_picture

__all__ = ["Comparison", "compare", "curves_picture"]
