"""Projection from start to end, in memory: reading the images, searching, tuning and attribution."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Literal, Self, TypeAlias

import torch
from PIL import Image
from torch import Tensor

from sgan_lightning import console
from sgan_lightning.data import DataSettings, is_source, open_images, read_image, upgraded
from sgan_lightning.data.decoding import SUFFIXES
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.evaluation.lpips import LPIPS, vgg_weights
from sgan_lightning.evaluation.references import data_settings, preparation
from sgan_lightning.files import user_path
from sgan_lightning.images import grid, to_float, to_picture
from sgan_lightning.latent.projection.search import (
    Progress,
    ProjectionLoss,
    rough_steps,
    search,
    tune_model,
)
from sgan_lightning.latent.projection.starts import (
    PRIOR_SAMPLES,
    Neighbours,
    encoded,
    encoder_of,
    familiarity,
    labels_near,
)
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.latents import Latents, Sample, sample_latents
from sgan_lightning.models.model import AnyModel, Model, load, render
from sgan_lightning.models.space import check_seeds
from sgan_lightning.nn import full_precision

Images: TypeAlias = str | Path | Tensor  # an image file, a SOURCE, or uint8 [N, C, H, W]
Verdict: TypeAlias = Literal["own", "unclear", "other"]

SPACES = ("w", "w+")
ENCODER_STEPS, TUNE_STEPS = 100, 350
STARTS = 4  # without an encoder
CLOSE_PSNR = 30
FAMILIAR = 0.6
MOST_TUNED = 32  # images; each keeps its VGG-16 features in memory
POOR = "The likeness is poor: the picture is unlike anything that this model knows."

# Attribution compares with references, which are images that the model drew.
ATTRIBUTION_STARTS = 6  # a single search sometimes misses an image that the model did draw
EACH = 8  # references with constant noise, and as many with random noise
MARGIN = 2  # eight references understate the worst case
SPREAD = 3.18  # deviations that bound 99% of new draws, given 8: t(0.99, 7) · √(1 + 1/8)


@dataclass(frozen=True)
class Targets:
    names: list[str]
    read: Callable[[list[int]], Tensor]  # uint8 [N, C, H, W]
    is_one_file: bool = False


def target_settings(model: Model, images: str | Path) -> DataSettings:
    """Return the settings that read these images as the model's training images were read."""
    saved, spec = model.about.get("config", {}).get("data"), model.spec
    trained = preparation(upgraded(saved)) if saved else {}
    size = {"resolution": (spec.height, spec.width), "channels": spec.channels}
    return data_settings(trained | size | {"source": str(images), "cache": False})


def open_targets(model: Model, images: Images) -> Targets:
    """Open the images to project, prepared as the model's training images were."""
    spec = model.spec
    if not isinstance(images, str | Path):
        shape = spec.channels, spec.height, spec.width
        if not isinstance(images, Tensor) or images.dtype != torch.uint8 or images.shape[1:] != shape:
            raise UserError(f"Give a file, a folder, or a uint8 tensor of shape {['N', *shape]}.")
        if not len(images):
            raise UserError("Give one or more images.")
        return Targets([str(index) for index in range(len(images))], lambda rows: images[rows].cpu())
    settings, path = target_settings(model, images), user_path(images)
    if not path.is_dir() and (path.suffix.lower() in SUFFIXES or not is_source(str(images))):
        pixels = read_image(path, spec, settings)[None]
        return Targets([path.name], lambda rows: pixels[rows], is_one_file=True)
    source = open_images(settings)
    return Targets(source.names, lambda rows: source.read(rows)[0])


def psnr(a: Tensor, b: Tensor) -> float:
    """Return the PSNR in dB of uint8 images. Equal ones count as off by one value, to stay finite."""
    squared_error = (a.double() - b.double()).square().sum().clamp(min=1)
    return float(10 * torch.log10(255**2 * a.numel() / squared_error))


@dataclass(frozen=True, eq=False)
class Projection:
    """One projected image.

    Args:
        name: The image's name in its source.
        model: The model that draws it. After pivotal tuning, this is the tuned copy.
        latent: The latent that was found.
        target: The image as it was read, as uint8 [C, H, W].
        pixels: The reconstruction, which is exactly `render(model, latent)[0]`.
        psnr: The PSNR in dB between the target and the reconstruction.
        lpips: The LPIPS distance between them.
        verdict: With `attribute`, whether the model made the image: own, unclear or other.
    """

    name: str
    model: Model = field(repr=False)
    latent: Latents = field(repr=False)
    target: Tensor = field(repr=False)
    pixels: Tensor = field(repr=False)
    psnr: float
    lpips: float
    verdict: Verdict | None = None

    @property
    def familiarity(self) -> float | None:
        """How well the model knows such pictures, up to 1: the target's similarity to the search's starts."""
        return self.latent.about.get("familiarity")

    @property
    def warning(self) -> str | None:
        """What to tell the user if the likeness is poor, or else None."""
        is_unknown = self.familiarity is not None and self.familiarity < FAMILIAR
        return POOR if is_unknown and self.psnr <= CLOSE_PSNR else None

    @property
    def label(self) -> str | None:
        (labels,) = self.latent.labels
        if not len(labels):
            return None
        is_class = self.model.label_sample is None and labels.count_nonzero() == labels.sum() == 1
        return self.model.label_name(int(labels.argmax()) if is_class else tuple(labels.tolist()))

    def picture(self) -> Image.Image:
        """Draw the target with the reconstruction beside it."""
        return to_picture(grid(torch.stack([self.target, self.pixels]), 2))

    def _repr_png_(self) -> bytes | None:
        return self.picture()._repr_png_()


@dataclass(frozen=True)
class Thresholds:
    """The highest LPIPS for each verdict of attribution (Karras et al., 2020, section 5.1).

    A model's own images project more exactly than others do, but less so if their noise was random.
    """

    own: float
    unclear: float

    @classmethod
    def from_references(cls, lpips: Sequence[float]) -> Self:
        # With random noise the errors differ tenfold between images, about log-normally.
        logs = [math.log(max(error, 1e-9)) for error in lpips[EACH:]]
        likely = math.exp(fmean(logs) + SPREAD * stdev(logs))
        # One failed search among the references must not let real images pass as own.
        usual = sorted(lpips[:EACH])[-2]
        return cls(MARGIN * usual, max(MARGIN * max(lpips), likely))

    def verdict(self, lpips: float) -> Verdict:
        return "own" if lpips <= self.own else "unclear" if lpips <= self.unclear else "other"


def project(model: AnyModel, images: Images, **options: Any) -> list[Projection]:
    """Project an image file, a SOURCE of images or uint8 pixels. The options are those of `Projector`."""
    projector = Projector.of(model, **options)
    return list(projector.project(open_targets(projector.model, images)))


def encode(model: AnyModel, images: Images, label: Label = None) -> Latents | None:
    """Return the encoder's answers alone, or None if the model has no encoder. It needs no VGG-16."""
    if (encoder := encoder_of(model := load(model))) is None:
        return None
    targets = open_targets(model, images)
    batches = (targets.read(rows.tolist()) for rows in torch.arange(len(targets.names)).split(16))
    parts = [encoded(model, encoder, to_float(pixels).to(model.device), label) for pixels in batches]
    ws, labels = torch.cat([part.inputs for part in parts]), torch.cat([part.labels for part in parts])
    return Latents(ws=ws, labels=labels, model=model.fingerprint)


@dataclass
class Projector:
    """Finds the latents behind images.

    Args:
        space: `w` finds one vector for all layers, which edits best. `w+`, one for each, fits closer.
            The default is `w+` if the model has an encoder, unless you tune or attribute.
        steps: How many steps the search takes; 0 gives its start. The default is 100 with an encoder, and
            otherwise 4 × the image's side, from 300 to 1,000.
        label: The images' class. By default each gets the one that it resembles.
        fit_noise: Fit the noise maps too, rather than keep the model's own.
        seed: The seed of the samples that the search starts from.
        tune: After the search, tune a copy of the model to the images.
        tune_steps: Tune for this many steps an image, in place of the paper's 350.
        attribute: Judge whether the model made each image. This always works in full precision.
        weights: A local file of VGG-16's weights, in place of a download.
        progress: Shows the progress, like `console.progress`.
    """

    model: Model
    space: str | None = None
    steps: int | None = None
    label: Label = None
    fit_noise: bool = True
    seed: int = 0
    tune: bool = False
    tune_steps: int = 0
    attribute: bool = False
    weights: str | None = None
    progress: Progress = console.progress

    @classmethod
    def of(cls, model: AnyModel, device: str = "auto", precision: Any = None, **options: Any) -> Self:
        # Half precision would hide the small errors that tell a model's own images from others.
        return cls(load(model, device, "full" if options.get("attribute") else precision), **options)

    def __post_init__(self) -> None:
        self.model.style_generator("projection")
        self.model.resolve_label(self.label)
        check_seeds([self.seed])
        self.tune_steps = self.tune_steps or TUNE_STEPS * self.tune
        if self.space is not None and self.space not in SPACES:
            raise UserError(f"There is no space '{self.space}'. {suggest(self.space, SPACES)}")
        if min(self.steps or 0, self.tune_steps) < 0:
            raise UserError("The search and the tuning take 0 steps or more.")
        if self.attribute and (self.space == "w+" or self.tune_steps):
            raise UserError("Attribution needs plain W: W+ and tuning can draw what the model never could.")
        # Attribution needs long searches from several starts, so it does without an encoder.
        self.encoder = None if self.attribute else encoder_of(self.model)
        self.space = self.space or ("w+" if self.encoder and not self.tune_steps else "w")
        usual = ENCODER_STEPS if self.encoder else min(max(4 * self.model.spec.resolution, 300), 1000)
        self.search_steps = usual if self.steps is None else self.steps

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
        } | ({"starts": ATTRIBUTION_STARTS} if self.attribute else {})

    @cached_property
    def lpips(self) -> LPIPS:
        return LPIPS(vgg_weights(self.weights)).to(self.model.device)

    @cached_property
    def prior(self) -> Sample:
        return sample_latents(self.model, PRIOR_SAMPLES, self.label, self.seed)

    @cached_property
    def neighbours(self) -> Neighbours:
        classes = self.model.spec.num_classes if self.label is None and self.model.label_sample is None else 1
        count = max(self.search_steps // 4, 8 * classes, 32)
        return Neighbours(self.model, self.lpips, self.prior.latents[:count], self.progress)

    @cached_property
    def thresholds(self) -> Thresholds:
        seeds = range(2**31, 2**31 + 2 * EACH)  # far beyond those that people type
        const = self.model.generate(seeds[:EACH], label=self.label)
        random = self.model.generate(seeds[EACH:], label=self.label, noise="random")
        own = open_targets(self.model, torch.cat([const, random]))
        found = self._search(own, range(len(own.names)), "Projecting the model's own images, to compare")
        return Thresholds.from_references([each.lpips for each in found])

    def measured(self, name: str, latent: Latents, target: Tensor, tuned: Model | None = None) -> Projection:
        """Draw a latent, by the tuned model if there is one, and measure how far it is from its target."""
        model = tuned or self.model
        latent = replace(latent, model=model.fingerprint)
        pixels = render(model, latent)[0]
        with full_precision():
            distance = float(self._loss(target[None]).lpips(to_float(pixels[None]).to(model.device)))
        return Projection(name, model, latent, target, pixels, psnr(pixels, target), distance)

    def judged(self, found: Projection) -> Projection:
        return replace(found, verdict=self.thresholds.verdict(found.lpips)) if self.attribute else found

    def project(self, targets: Targets, rows: Sequence[int] | None = None) -> Iterator[Projection]:
        """Yield the projections of those `rows` of the targets, by default all, as each is finished."""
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
            pairs = [(each.latent, self._loss(each.target[None])) for each in pivots]
            with self.progress("Tuning", self.tune_steps * len(pivots), "steps") as advance:
                tuned = tune_model(self.model, self.prior, pairs, self.tune_steps, advance)
            found = (self.measured(each.name, each.latent, each.target, tuned) for each in pivots)
        return map(self.judged, found)

    def _loss(self, pixels: Tensor) -> ProjectionLoss:
        return ProjectionLoss(self.lpips, to_float(pixels).to(self.model.device))

    def _search(self, targets: Targets, rows: Sequence[int], description: str) -> Iterator[Projection]:
        size = min(max(512 // self.model.spec.resolution, 1), 16)  # what VGG-16's gradients leave room for
        tries = ATTRIBUTION_STARTS if self.attribute else 1 if self.encoder else STARTS
        options = {"per_layer": self.space == "w+", "fit_noise": self.fit_noise}
        total = (self.search_steps + (tries - 1) * rough_steps(self.search_steps)) * len(rows)
        with ExitStack() as stack:
            for first in range(0, len(rows), size):
                pixels = targets.read(batch := list(rows[first : first + size]))
                loss = self._loss(pixels)
                if self.encoder:
                    starts = [encoded(self.model, self.encoder, loss.targets, self.label)]
                else:
                    starts = self.neighbours.starts(loss.targets, tries)
                if not first:  # only now, because finding the first starts shows progress of its own
                    advance = stack.enter_context(self.progress(description, total, "steps"))
                steps, deviation = self.search_steps, self.prior.deviation
                latents = search(self.model, loss, deviation, starts, steps, advance, **options)
                for index, known in enumerate(familiarity(self.model, self.lpips, loss.targets, starts)):
                    latent = replace(latents[index], about={"familiarity": known})
                    found = self.measured(targets.names[batch[index]], latent, pixels[index])
                    if found.psnr > CLOSE_PSNR:  # its place in W then says more than its start's class
                        labels = labels_near(self.prior, found.latent.inputs)
                        found = replace(found, latent=replace(found.latent, labels=labels))
                    yield found
