"""The Fréchet distance between Gaussians fitted to features (Heusel et al., 2017)."""

import math
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.interfaces.metric import Score, Trial
from sgan_plugins.metrics.common import FeatureMetric, require, with_float64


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


class FID(FeatureMetric):
    """The Fréchet Inception distance from all the real images, by the StyleGAN papers' protocol."""

    higher_is_better = False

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


class FDDINOv2(FID):
    """The Fréchet distance on the features of DINOv2 ViT-S/14 (after Stein et al., 2023)."""

    features = "dinov2"


class FDResNet18(FID):
    """The Fréchet distance on ResNet-18's features, cheap enough for a CPU."""

    features = "resnet18"


class FrechetDistance(FID):
    """The Fréchet distance on any features, named fd_FEATURES, or fid on Inception's."""

    def __init__(self, *, features: str = "inception", **settings: Any) -> None:
        self.features = features
        super().__init__(**settings)
