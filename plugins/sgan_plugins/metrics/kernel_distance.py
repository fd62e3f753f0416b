"""The kernel distance: an unbiased squared MMD with a cubic kernel (Bińkowski et al., 2018)."""

from statistics import fmean

import torch
from pydantic import PositiveInt
from torch import Tensor

from sgan_lightning.interfaces import LocalPath
from sgan_lightning.interfaces.metric import Reference, Score, Trial
from sgan_plugins.metrics.common import FeatureMetric, Samples, require, with_float64


class KID(FeatureMetric):
    """The kernel Inception distance, named kd_FEATURES on other features. Papers print it times 1,000.

    Args:
        features: The extractor: inception, dinov2, resnet18, vgg16 or any timm model.
        samples: How many images to generate.
        reference_samples: The most real images to use.
        subsets: How many random subsets to average over.
        subset_size: Images a side in each subset, or all of them if there are fewer.
        weights: A local file of the extractor's weights, in place of a download.
        reference: Real images other than the training set: a source, or data settings.
    """

    higher_is_better = False

    def __init__(
        self,
        *,
        features: str = "inception",
        samples: Samples = 50000,
        reference_samples: Samples = 1000000,
        subsets: PositiveInt = 100,
        subset_size: Samples = 1000,
        weights: LocalPath | None = None,
        reference: Reference = None,
    ) -> None:
        super().__init__(features, samples, weights, reference)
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
