"""Projection from start to end, in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sgan_lightning import console
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.evaluation.lpips import LPIPS, vgg_weights
from sgan_lightning.images import to_float
from sgan_lightning.latent.points import AnyModel, opened
from sgan_lightning.latent.projection.attribution import STARTS, Thresholds, references
from sgan_lightning.latent.projection.descent import Progress
from sgan_lightning.latent.projection.likeness import Likeness
from sgan_lightning.latent.projection.prior import Prior
from sgan_lightning.latent.projection.result import Projection
from sgan_lightning.latent.projection.search import rough_steps, search
from sgan_lightning.latent.projection.targets import Images, Targets, open_targets
from sgan_lightning.latent.projection.tuning import tune
from sgan_lightning.models import Model
from sgan_lightning.models.model import Label, check_seeds

SPACES = ("w", "w+")
MOST_TUNED = 32  # images; each keeps its VGG-16 features in memory


def project(model: AnyModel, images: Images, **options: Any) -> list[Projection]:
    """Project an image file, a folder or other SOURCE, or uint8 pixels. `Projector` lists the options."""
    projector = Projector(opened(model), **options)
    return list(projector.project(open_targets(projector.model, images)))


@dataclass
class Projector:
    """Finds the latents behind images.

    Args:
        space: `w` is one vector for all layers, which edits best. `w+` is one for each, which fits closer.
        steps: Of the search; by default 4 for each pixel of the model's side, from 300 to 1,000.
        label: The images' class. By default each gets the one that it resembles.
        fit_noise: Whether the noise maps are fitted too, or left as the model's own.
        seed: Draws the samples that the search starts from.
        tune_steps: Of pivotal tuning for each image, after the search.
        attribute: Whether to judge if the model made each image.
        weights: A local file of VGG-16's weights, in place of a download.
        progress: Given a description and a total, yields a function that advances.
    """

    model: Model
    space: str = "w"
    steps: int | None = None
    label: Label = None
    fit_noise: bool = True
    seed: int = 0
    tune_steps: int = 0
    attribute: bool = False
    weights: str | None = None
    progress: Progress = console.progress

    def __post_init__(self) -> None:
        self.model.style_generator("projection")
        self.model.resolve_label(self.label)
        check_seeds([self.seed])
        if self.space not in SPACES:
            raise UserError(f"There is no space '{self.space}'. {suggest(self.space, SPACES)}")
        usual = min(max(4 * self.model.spec.resolution, 300), 1000)
        self.search_steps = usual if self.steps is None else self.steps
        if self.search_steps < 1 or self.tune_steps < 0:
            raise UserError("The search takes 1 step or more, and tuning 0 or more.")
        if self.attribute and (self.space != "w" or self.tune_steps):
            raise UserError("Attribution needs plain W: W+ and tuning can draw what the model never could.")

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides a latent, besides its target."""
        return {
            "model": self.model.fingerprint,
            "space": self.space,
            "steps": self.search_steps,
            "class": None if self.label is None else self.model.label_name(self.label),
            "fit_noise": self.fit_noise,
            "seed": self.seed,
            "tune_steps": self.tune_steps,
        } | ({"starts": STARTS} if self.attribute else {})

    @cached_property
    def lpips(self) -> LPIPS:
        return LPIPS(vgg_weights(self.weights)).to(self.model.device)

    @cached_property
    def prior(self) -> Prior:
        # Drawing a candidate for each step costs less than a third of one image's search.
        return Prior(self.model, self.label, self.seed, candidates=self.search_steps)

    @cached_property
    def thresholds(self) -> Thresholds:
        own = open_targets(self.model, references(self.model, self.label))
        found = self._search(own, range(len(own.names)), "Projecting the model's own images, to compare")
        return Thresholds.from_references([each.lpips for each in found])

    def judged(self, found: Projection) -> Projection:
        return replace(found, verdict=self.thresholds.verdict(found.lpips)) if self.attribute else found

    def project(self, targets: Targets, rows: Sequence[int] | None = None) -> Iterator[Projection]:
        """Those `rows` of the targets, by default all, each as soon as it is finished."""
        rows = range(len(targets.names)) if rows is None else rows
        if self.tune_steps and len(rows) > MOST_TUNED:
            raise UserError(
                f"Pivotal tuning takes up to {MOST_TUNED} images. For more, fine-tune with sgan train."
            )
        if self.attribute:
            self.thresholds  # noqa: B018  # now, so that its progress bar does not open inside the search's
        found = self._search(targets, rows, "Projecting")
        if self.tune_steps:
            pivots = list(found)
            with self.progress("Tuning", self.tune_steps * len(pivots)) as advance:
                found = iter(tune(self.prior, self.lpips, pivots, self.tune_steps, advance))
        return map(self.judged, found)

    def _search(self, targets: Targets, rows: Sequence[int], description: str) -> Iterator[Projection]:
        model, lpips = self.model, self.lpips
        size = min(max(512 // model.spec.resolution, 1), 16)  # what VGG-16's gradients leave room for
        starts = STARTS if self.attribute else 1
        each = self.search_steps + (starts - 1) * rough_steps(self.search_steps)
        with self.progress(description, each * len(rows)) as advance:
            for start in range(0, len(rows), size):
                batch = list(rows[start : start + size])
                pixels = targets.read(batch)
                likeness = Likeness(lpips, to_float(pixels).to(model.device))
                options = {"per_layer": self.space == "w+", "fit_noise": self.fit_noise}
                latents = search(self.prior, likeness, self.search_steps, advance, starts=starts, **options)
                for index, row in enumerate(batch):
                    yield Projection.of(targets.names[row], model, latents[index], pixels[index], lpips)
