"""The Fréchet distance between Gaussians fitted to features (Heusel et al., 2017)."""

import math

import torch
from torch import Tensor

from sgan_lightning.interfaces import LocalPath
from sgan_lightning.interfaces.metric import Reference, Score, Trial
from sgan_plugins.metrics.common import FeatureMetric, Samples, require, with_float64


def gaussian(features: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the mean and covariance of features [N, D] in float64, reading a block at a time."""
    blocks = features.split(4096)
    mean = torch.stack([block.to(device).double().sum(0) for block in blocks]).sum(0) / len(features)
    covariance = mean.new_zeros(len(mean), len(mean))
    for block in blocks:
        centred = block.to(device).double() - mean
        covariance.addmm_(centred.T, centred)
    return mean, covariance / (len(features) - 1)


def frechet_distance(real: Tensor, fake: Tensor, device: torch.device) -> float:
    """Return ‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2√(Σ₁Σ₂)) of two sets of features [N, D]."""
    (mean1, sigma1), (mean2, sigma2) = gaussian(real, device), gaussian(fake, device)
    if not (sigma1 + sigma2).isfinite().all():
        return math.nan
    # With Σ₁ = RRᵀ, the symmetric RᵀΣ₂R has the eigenvalues of Σ₁Σ₂, and is much quicker to solve.
    variances, axes = torch.linalg.eigh(sigma1)
    root = axes * variances.clamp(min=0).sqrt()
    overlap = torch.linalg.eigvalsh(root.T @ sigma2 @ root).clamp(min=0).sqrt().sum()
    return max(float((mean1 - mean2).square().sum() + sigma1.trace() + sigma2.trace() - 2 * overlap), 0.0)


class FrechetDistance(FeatureMetric):
    """The Fréchet distance on any features, named fd_FEATURES, or fid on Inception's.

    Args:
        features: The extractor: inception, dinov2, resnet18, vgg16 or any timm model.
        samples: How many images to generate. They are compared with all the real ones.
        weights: A local file of the extractor's weights, in place of a download.
        reference: Real images other than the training set: a source, or data settings.
    """

    higher_is_better = False

    def __init__(
        self,
        *,
        features: str = "inception",
        samples: Samples = 50000,
        weights: LocalPath | None = None,
        reference: Reference = None,
    ) -> None:
        super().__init__(features, samples, weights, reference)

    @property
    def names(self) -> list[str]:
        return [self.named("fid", "fd")]

    def measure(self, trial: Trial) -> dict[str, Score]:
        real, fake = trial.real_features(), trial.fake_features()
        require(2, real, fake)
        fewest, size = min(len(real), len(fake)), real.shape[1]
        caveat = None
        if fewest <= size:
            caveat = (
                f"{fewest:,} images are too few for the covariance of {size:,} features. "
                "The distance comes out too high, and compares only with others at the same counts."
            )
        value = frechet_distance(real, fake, with_float64(trial.device))
        return {self.names[0]: Score(value, higher_is_better=False, caveat=caveat)}


class FID(FrechetDistance):
    """The Fréchet Inception distance, by the StyleGAN papers' protocol.

    Args:
        samples: How many images to generate. They are compared with all the real ones.
        weights: A local file of Inception's weights, in place of a download.
        reference: Real images other than the training set: a source, or data settings.
    """

    def __init__(
        self, *, samples: Samples = 50000, weights: LocalPath | None = None, reference: Reference = None
    ) -> None:
        super().__init__(features="inception", samples=samples, weights=weights, reference=reference)


class FDDINOv2(FrechetDistance):
    """The Fréchet distance on the features of DINOv2 ViT-S/14 (after Stein et al., 2023).

    Args:
        samples: How many images to generate. They are compared with all the real ones.
        weights: A local file of DINOv2's weights, in place of a download.
        reference: Real images other than the training set: a source, or data settings.
    """

    def __init__(
        self, *, samples: Samples = 50000, weights: LocalPath | None = None, reference: Reference = None
    ) -> None:
        super().__init__(features="dinov2", samples=samples, weights=weights, reference=reference)


class FDResNet18(FrechetDistance):
    """The Fréchet distance on ResNet-18's features, cheap enough for a CPU.

    Args:
        samples: How many images to generate. They are compared with all the real ones.
        weights: A local file of ResNet-18's weights, in place of a download.
        reference: Real images other than the training set: a source, or data settings.
    """

    def __init__(
        self, *, samples: Samples = 50000, weights: LocalPath | None = None, reference: Reference = None
    ) -> None:
        super().__init__(features="resnet18", samples=samples, weights=weights, reference=reference)
