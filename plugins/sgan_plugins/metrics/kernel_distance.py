"""The kernel distance: an unbiased squared MMD with a cubic kernel (Bińkowski et al., 2018)."""

from statistics import fmean
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from sgan_lightning.evaluation.features import with_float64
from sgan_lightning.interfaces.metric import Score, Trial
from sgan_plugins.metrics.common import FeatureMetric, Samples, require


class KID(FeatureMetric):
    """The kernel Inception distance, named kd_FEATURES on other features. Papers print it times 1,000.

    Args:
        subsets: How many random subsets to average over.
        subset_size: How many real images, and as many generated ones, each subset holds at most.
    """

    higher_is_better = False

    def __init__(
        self,
        *,
        features: str = "inception",
        reference_samples: Samples = 1000000,
        subsets: PositiveInt = 100,
        subset_size: Samples = 1000,
        **settings: Any,
    ) -> None:
        self.features = features
        super().__init__(**settings)
        self.reference_samples, self.subsets, self.subset_size = reference_samples, subsets, subset_size

    @property
    def names(self) -> list[str]:
        return [self.named("kid", "kd")]

    def measure(self, trial: Trial) -> dict[str, Score]:
        from torchmetrics.image.kid import poly_mmd

        real, fake = trial.real_features(self.reference_samples), trial.fake_features()
        require(2, real, fake)
        size = min(self.subset_size, len(real), len(fake))
        device = with_float64(trial.device)

        def subset(features: Tensor) -> Tensor:
            return features[torch.randperm(len(features))[:size]].to(device).double()

        # torchmetrics' own loop would copy all the features, and subtract near-equal sums in float32.
        value = fmean(float(poly_mmd(subset(real), subset(fake))) for _ in range(self.subsets))
        protocol = {"subsets": self.subsets, "subset_size": size}
        return {self.names[0]: Score(value, higher_is_better=False, protocol=protocol)}
