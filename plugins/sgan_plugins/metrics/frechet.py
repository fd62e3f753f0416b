"""The Fréchet distance between Gaussians fitted to features (Heusel et al., 2017)."""

import math
from typing import Any

import torch

from sgan_lightning.evaluation.features import gaussian, with_float64
from sgan_lightning.interfaces.metric import Score, Statistics, Trial
from sgan_plugins.metrics.common import FeatureMetric


def frechet_distance(real: Statistics, fake: Statistics, device: torch.device) -> float:
    """Return ‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2√(Σ₁Σ₂))."""
    mean1, sigma1, mean2, sigma2 = (each.to(device) for each in (*real[:2], *fake[:2]))
    if not (sigma1 + sigma2).isfinite().all():
        return math.nan
    # With Σ₁ = RRᵀ, the symmetric RᵀΣ₂R has the eigenvalues of Σ₁Σ₂, and is much quicker to solve.
    variances, axes = torch.linalg.eigh(sigma1)
    root = axes * variances.clamp(min=0).sqrt()
    overlap = torch.linalg.eigvalsh(root.T @ sigma2 @ root).clamp(min=0).sqrt().sum()
    return max(float((mean1 - mean2).square().sum() + sigma1.trace() + sigma2.trace() - 2 * overlap), 0.0)


class FID(FeatureMetric):
    """The Fréchet Inception distance from all the real images, by the StyleGAN papers' protocol."""

    higher_is_better, needs_images = False, False

    @property
    def names(self) -> list[str]:
        return [self.named("fid", "fd")]

    def measure(self, trial: Trial) -> dict[str, Score]:
        real, fake = trial.real_statistics(), gaussian(trial.fake_features(), trial.device)
        fewest, size, caveats = min(filter(None, (real.images, fake.images))), len(real.mean), []
        if real.images is None:
            caveats.append(
                "The statistics do not say how they were measured. The score is right only if they come "
                "from the same network, image size and resizing."
            )
        if fewest <= size:
            caveats.append(
                f"{fewest:,} images are too few for the covariance of {size:,} features. "
                "The distance comes out too high, and compares only with others at the same counts."
            )
        value = frechet_distance(real, fake, with_float64(trial.device))
        return {self.names[0]: Score(value, higher_is_better=False, caveat=" ".join(caveats) or None)}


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
