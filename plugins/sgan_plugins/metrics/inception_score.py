"""The Inception Score (Salimans et al., 2016)."""

import warnings

from pydantic import PositiveInt
from torch import nn

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.extractors import Inception
from sgan_lightning.interfaces import Generator, LocalPath
from sgan_lightning.interfaces.metric import Metric, Score, Trial
from sgan_plugins.metrics.common import Samples


class InceptionScore(Metric):
    """How sure and how varied Inception's guesses of the class are. It suits only images like ImageNet's.

    Args:
        samples: How many images to generate.
        splits: How many parts are scored apart and averaged.
        weights: A local file of Inception's weights, in place of a download.
    """

    names, higher_is_better, needs_images = ["inception_score"], True, False
    extractor: Inception

    def __init__(
        self, *, samples: Samples = 50000, splits: PositiveInt = 10, weights: LocalPath | None = None
    ) -> None:
        self.samples, self.splits = samples, splits
        self.extractor = Inception.using(weights)

    def check(self, generator: Generator | None) -> None:
        if self.samples < 2 * self.splits:
            raise UserError(f"{self.samples} samples cannot fill {self.splits} splits. Lower `splits`.")

    def measure(self, trial: Trial) -> dict[str, Score]:
        from torchmetrics.image import inception

        logits = self.extractor.logits(trial.fake_features())
        # It warns of the memory that logits take, and of a deviation over splits that is not used here.
        with warnings.catch_warnings(action="ignore"):
            metric = inception.InceptionScore(nn.Identity(), splits=self.splits, sync_on_compute=False)
            metric.update(logits.double())
            mean, _ = metric.compute()
        size, classes = len(logits) // self.splits, logits.shape[1]
        caveat = None
        if size < classes:
            caveat = (
                f"Splits of {size:,} images are too few for {classes:,} classes. The score comes out too low."
            )
        return {"inception_score": Score(float(mean), True, {"splits": self.splits}, caveat=caveat)}
