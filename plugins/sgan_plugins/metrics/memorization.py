"""Whether a generator copies its training images."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from sgan_lightning import images, ranks
from sgan_lightning.console import say
from sgan_lightning.evaluation.features import Networks, RecordedTrial
from sgan_lightning.evaluation.references import open_reals
from sgan_lightning.evaluation.subjects import batch_size
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.interfaces.metric import Reference, Score, Trial
from sgan_lightning.models import Model
from sgan_plugins.metrics.alignment import aligned_distance, thumbnails
from sgan_plugins.metrics.common import FeatureMetric, Samples, require

COLUMNS = "Generated", "Nearest real", "Second", "Third", "Fourth"
CALIBRATION_IMAGES = 1000
RAREST = 0.005  # the share of new images that may pass for copies
KEPT_THUMBNAILS = 1024
LEAST_CELL = 128  # in pixels
CAVEAT = (
    "This counts whole images that were copied, even if cropped, flipped, blurred or recoloured. It misses "
    "copied parts and the same subject in another pose, so 0 does not show that a model is private."
)


class Memorization(FeatureMetric):
    """The share of fakes that are near copies of a real image, even if cropped, flipped or recoloured.

    Args:
        held_out: Real images that training never saw, which show how near a new image comes. By default
            each training image is compared with the others.
        threshold: An image within half this distance is always a copy. Calibration can only add more.
        shown: How many fakes the picture shows, each beside its nearest real images.
    """

    names, higher_is_better, measures_quality, draws = ["memorization"], False, False, True

    def __init__(
        self,
        *,
        features: str = "resnet18_grey",
        samples: Samples = 10000,
        held_out: Reference = None,
        threshold: PositiveFloat = 0.5,
        shown: PositiveInt = 16,
        **settings: Any,
    ) -> None:
        self.features, self.held_out, self.threshold, self.shown = features, held_out, threshold, shown
        super().__init__(samples=samples, **settings)

    def measure(self, trial: Trial) -> dict[str, Score]:
        search, fake = Search(trial), trial.fake_features()
        limit, new = search.calibrate(self.threshold)
        distances = search.distances("Looking for copies", fake, trial.fakes, torch.arange(len(fake)))
        suspects = distances.argsort(stable=True)[: self.shown]
        picture = _sheet(search, fake[suspects], trial.fakes(suspects.tolist()), limit)
        copies, duplicates = int((distances < limit).sum()), int((new < limit).sum())
        if ranks.rank() == 0:
            say(
                f"Copies: {copies:,} of {len(fake):,} images lie within {limit:.2f} of a real one, "
                f"as do {duplicates:,} of {len(new):,} "
                f"{'held-out images' if trial.held_out else 'real images among the others'}. "
                f"The median distances are {distances.median():.2f} and {new.median():.2f}."
            )
        share, protocol = copies / len(fake), {"threshold": self.threshold}
        return {"memorization": Score(share, False, protocol, caveat=CAVEAT, picture=picture)}

    def copy_test(self, model: Model, source: str) -> tuple[Callable[[Tensor], Tensor], str]:
        """Return a function that tells which of a model's images copy the source, and its fingerprint."""
        extractor, networks = self.extractor, Networks(model.spec, model.device)
        assert extractor is not None
        reals = open_reals(model, {"source": source, "conditional": False})
        search = Search(RecordedTrial.of_reals(self, reals, networks))
        limit, _ = search.calibrate(self.threshold)

        def are_copies(pixels: Tensor) -> Tensor:
            return search.nearest(networks.extract(extractor, pixels), pixels)[0][:, 0] < limit

        return are_copies, reals.fingerprint


class Search:
    """Finds an image's likeliest originals by their features, and then compares each with it in pixels."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.real = trial, trial.real_features()
        require(2, self.real, self.real)
        self.deviation, self.mean = torch.std_mean(self.real, 0)
        self.directions = self._directions(self.real)
        self.thumbnail = lru_cache(KEPT_THUMBNAILS)(lambda row: thumbnails(trial.reals([row])))

    def nearest(self, features: Tensor, pixels: Tensor, own: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return the distances [N, K] in rising order, their real rows, and which of those are flipped.

        `own` gives the rows of images that are themselves real, so that they do not find themselves.
        """
        similarity = self._directions(features) @ self.directions.T
        if own is not None:
            similarity[range(len(own)), own] = -torch.inf
        rows = similarity.topk(min(len(COLUMNS), len(self.real)) - 1).indices.cpu()
        reals = torch.cat([self.thumbnail(row) for row in rows.flatten().tolist()]).to(self.trial.device)
        suspects = thumbnails(pixels.to(reals.device)).repeat_interleave(rows.shape[1], 0)
        both = torch.stack([aligned_distance(suspects, each) for each in (reals, reals.flip(3))])
        distances, flipped = both.cpu().view(2, *rows.shape).min(0)
        distances, order = distances.sort(stable=True)
        return distances, rows.gather(1, order), flipped.gather(1, order).bool()

    def distances(
        self,
        description: str,
        features: Tensor,
        read: Callable[[Sequence[int]], Tensor],
        rows: Tensor,
        *,
        are_real: bool = False,
    ) -> Tensor:
        """Return the distance from each of those rows' images to the nearest other real image."""

        def compute(some: Tensor) -> Tensor:
            some = some.cpu()
            return self.nearest(features[some], read(some.tolist()), some if are_real else None)[0][:, 0]

        batch = batch_size(ImageSpec(*self.trial.reals([0]).shape[1:]))  # in which the fakes are drawn
        return self.trial.over_rows(description, rows, batch, compute)

    def calibrate(self, threshold: float) -> tuple[float, Tensor]:
        """Return the distance below which an image is a copy, and the distances of new real images.

        Those within half the `threshold` are duplicates. They do not count, or they would hide looser copies.
        """
        new, least = self.trial.held_out or self.trial, threshold / 2
        features = new.real_features()
        rows = torch.linspace(0, len(features) - 1, min(len(features), CALIBRATION_IMAGES)).round().long()
        distances = self.distances("Calibrating", features, new.reals, rows, are_real=new is self.trial)
        distinct = distances[distances >= least]
        if not len(distinct):
            return least, distances
        margin = 1 - 1.5 / len(distinct) ** 0.5  # a few images say little of how near the rarest come
        return max(least, margin * float(distinct.quantile(RAREST, interpolation="lower"))), distances

    def _directions(self, features: Tensor) -> Tensor:
        scaled = (features - self.mean).div_(self.deviation + 1e-3).to(self.trial.device)
        return F.normalize(scaled, out=scaled)


def _sheet(search: Search, features: Tensor, suspects: Tensor, limit: float) -> Tensor:
    """Lay each suspect beside its nearest real images, which are flipped where they match better so."""
    distances, rows, flipped = search.nearest(features, suspects)
    reals = search.trial.reals(rows.flatten().tolist())
    reals = torch.where(flipped.view(-1, 1, 1, 1), reals.flip(3), reals).unflatten(0, rows.shape)
    cells, scale = torch.cat([suspects[:, None], reals], 1), max(LEAST_CELL // max(suspects.shape[2:]), 1)
    enlarged = cells.flatten(0, 1).repeat_interleave(scale, 2).repeat_interleave(scale, 3)
    captions = [f"{'Copy' if each < limit else 'No copy'}: {each:.2f}" for each in distances[:, 0].tolist()]
    return pil_to_tensor(images.captioned(enlarged, COLUMNS[: cells.shape[1]], captions))
