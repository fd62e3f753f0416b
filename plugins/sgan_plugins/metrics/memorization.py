"""Whether a generator copies its training images."""

from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from sgan_lightning.images import grid
from sgan_lightning.interfaces.metric import Score, Trial
from sgan_plugins.metrics.common import FeatureMetric, Samples, over_distances, require, squared_radii

NEIGHBOURS_SHOWN = 4


class Memorization(FeatureMetric):
    """The share of fakes that are near copies, and a picture of the nearest beside their real neighbours.

    Args:
        threshold: A copy is nearer a real image than this share of the way to that image's neighbour.
        shown: How many fakes the picture shows, each beside its nearest real images.
    """

    higher_is_better, measures_quality, draws = False, False, True

    def __init__(
        self,
        *,
        features: str = "resnet18",  # DINOv2 takes faint noise for a new image
        samples: Samples = 10000,
        threshold: PositiveFloat = 0.5,
        shown: PositiveInt = 16,
        **settings: Any,
    ) -> None:
        self.features, self.threshold, self.shown = features, threshold, shown
        super().__init__(samples=samples, **settings)

    @property
    def names(self) -> list[str]:
        return ["memorization"]

    def measure(self, trial: Trial) -> dict[str, Score]:
        real, fake = trial.real_features(), trial.fake_features()
        distinct, rows = real.unique(dim=0, return_inverse=True)  # a duplicate's gap of 0 would hide copies
        require(2, distinct, fake)
        gaps = squared_radii(trial, distinct, 1).sqrt().cpu()[rows]
        seen = torch.cat([real, trial.real_features(flip=True)]) if trial.mirrored else real
        nearest = over_distances(trial, "Comparing images", fake, seen, lambda squares: squares.argmin(1))
        # Against that image's own gap, since some kinds of image lie much closer together than others.
        ratios = (fake - seen[nearest]).norm(dim=1) / gaps[nearest % len(real)].clamp(min=1e-12)
        copies = float((ratios < self.threshold).double().mean())

        suspects = ratios.argsort(stable=True)[: self.shown]
        neighbours = torch.cdist(fake[suspects], seen).argsort(stable=True)[:, :NEIGHBOURS_SHOWN]
        protocol = {"threshold": self.threshold, "mirrored": trial.mirrored}
        picture = _side_by_side(trial, suspects, neighbours, len(real))
        return {"memorization": Score(copies, higher_is_better=False, protocol=protocol, picture=picture)}


def _side_by_side(trial: Trial, suspects: Tensor, neighbours: Tensor, count: int) -> Tensor:
    """Lay each suspect beside its neighbours. Those from `count` on are the flipped real images."""
    indices = neighbours.flatten()
    reals = trial.reals((indices % count).tolist())
    reals = torch.where((indices >= count)[:, None, None, None], reals.flip(3), reals)
    rows = torch.cat([trial.fakes(suspects.tolist())[:, None], reals.unflatten(0, neighbours.shape)], 1)
    return grid(rows.flatten(0, 1), columns=rows.shape[1])
