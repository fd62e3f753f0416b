"""Fidelity and diversity, from balls that reach each image's k-th nearest neighbour."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from sgan_lightning.interfaces.metric import Score, Trial
from sgan_lightning.nn import full_precision
from sgan_plugins.metrics.common import FeatureMetric, Samples, require

BLOCK = 2**25  # distances held at once: 128 MB


def over_distances(
    trial: Trial, description: str, rows: Tensor, columns: Tensor, reduce: Callable[[Tensor], Tensor]
) -> Tensor:
    """Join `reduce(squared distances [some rows, all columns])` over all the rows."""
    columns = columns.to(trial.device)
    # `torch.cdist` would copy the columns for every block.
    norms = torch.linalg.vector_norm(columns, dim=1).square()

    def compute(block: Tensor) -> Tensor:
        squares = torch.addmm(norms, block, columns.T, alpha=-2)
        return reduce(squares.add_(block.square().sum(1, keepdim=True)).clamp_(min=0))

    with full_precision():
        return trial.over_rows(description, rows, max(BLOCK // len(columns), 1), compute)


def squared_radii(trial: Trial, features: Tensor, k: int) -> Tensor:
    """Return the squared distance [N] from each row to its k-th nearest other row."""

    def kth(squares: Tensor) -> Tensor:
        return squares.topk(k + 1, largest=False).values[:, k]  # the nearest is the row itself

    return over_distances(trial, "Finding neighbours", features, features, kth).to(trial.device)


def share_inside(trial: Trial, points: Tensor, centres: Tensor, k: int) -> float:
    """Return the share of points that lie in the ball of any centre."""
    radii = squared_radii(trial, centres, k)
    inside = over_distances(
        trial, "Comparing images", points, centres, lambda squares: (squares <= radii).any(1)
    )
    return float(inside.double().mean())


class ManifoldMetric(FeatureMetric):
    """A metric that estimates where a set's features lie by a ball around each.

    Args:
        neighbours: Which neighbour, k, sets the radius of each ball.
    """

    def __init__(
        self,
        *,
        features: str = "vgg16",
        reference_samples: Samples = 50000,
        neighbours: PositiveInt = 5,
        **settings: Any,
    ) -> None:
        self.features, self.reference_samples, self.k = features, reference_samples, neighbours
        super().__init__(**settings)


class PrecisionRecall(ManifoldMetric):
    """The share of fakes among the reals, and of reals among the fakes (Kynkäänniemi et al., 2019)."""

    names, higher_is_better = ["precision", "recall"], True

    def __init__(
        self, *, reference_samples: Samples = 200000, neighbours: PositiveInt = 3, **settings: Any
    ) -> None:
        super().__init__(reference_samples=reference_samples, neighbours=neighbours, **settings)

    def measure(self, trial: Trial) -> dict[str, Score]:
        real, fake = trial.real_features(self.reference_samples), trial.fake_features()
        require(self.k + 1, real, fake)
        return {
            "precision": Score(share_inside(trial, fake, real, self.k), True, {"neighbours": self.k}),
            "recall": Score(share_inside(trial, real, fake, self.k), True, {"neighbours": self.k}),
        }


class DensityCoverage(ManifoldMetric):
    """How densely fakes lie among the reals, and the share of reals with one near (Naeem et al., 2020)."""

    names, higher_is_better = ["density", "coverage"], True

    def measure(self, trial: Trial) -> dict[str, Score]:
        real, fake = trial.real_features(self.reference_samples), trial.fake_features()
        require(self.k + 1, real, fake)
        radii = squared_radii(trial, real, self.k)
        balls = over_distances(
            trial, "Comparing images", fake, real, lambda squares: (squares < radii).sum(1)
        )
        nearest = over_distances(trial, "Comparing images", real, fake, lambda squares: squares.amin(1))
        density = float(balls.double().mean()) / self.k
        coverage = float((nearest < radii.cpu()).double().mean())
        return {
            "density": Score(density, True, {"neighbours": self.k}),
            "coverage": Score(coverage, True, {"neighbours": self.k}),
        }
