"""Fidelity and diversity, from balls that reach each image's k-th nearest neighbour."""

from typing import Any

from pydantic import PositiveInt
from torch import Tensor

from sgan_lightning.interfaces.metric import Score, Trial
from sgan_plugins.metrics.common import FeatureMetric, Samples, over_distances, require, squared_radii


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

    higher_is_better = True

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

    def __init__(
        self, *, reference_samples: Samples = 200000, neighbours: PositiveInt = 3, **settings: Any
    ) -> None:
        super().__init__(reference_samples=reference_samples, neighbours=neighbours, **settings)

    @property
    def names(self) -> list[str]:
        return ["precision", "recall"]

    def measure(self, trial: Trial) -> dict[str, Score]:
        real, fake = trial.real_features(self.reference_samples), trial.fake_features()
        require(self.k + 1, real, fake)
        return {
            "precision": Score(share_inside(trial, fake, real, self.k), True, {"neighbours": self.k}),
            "recall": Score(share_inside(trial, real, fake, self.k), True, {"neighbours": self.k}),
        }


class DensityCoverage(ManifoldMetric):
    """How densely fakes lie among the reals, and the share of reals with one near (Naeem et al., 2020)."""

    @property
    def names(self) -> list[str]:
        return ["density", "coverage"]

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
