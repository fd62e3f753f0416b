"""Scores a saved model or a source of images, outside training."""

from os import PathLike
from typing import Any

import torch

from sgan_lightning import models, registry
from sgan_lightning.config.sections import LEARNING
from sgan_lightning.data import ImageSet, open_images, upgraded
from sgan_lightning.devices import choose_device
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.evaluator import Entries, Evaluator, build_metrics
from sgan_lightning.evaluation.references import as_settings, data_settings, open_like, preparation
from sgan_lightning.interfaces.metric import Score
from sgan_lightning.models.drawing import Precision
from sgan_lightning.models.model import AnyModel


def evaluate(
    model_or_source: AnyModel,
    data: object,
    metrics: Entries = "fd",
    *,
    features: str | None = None,
    samples: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    device: str | torch.device = "auto",
    precision: Precision | None = None,
) -> dict[str, Score]:
    """Score a model, or a source of images, against real images.

    Args:
        model_or_source: A MODEL, a loaded one, or a SOURCE of images.
        data: The real images: a SOURCE, a data set or data settings. They take the size of the others.
        metrics: Plugin names, or entries with settings as in a config's `metrics`.
        features: The extractor, for every metric that has a choice.
        samples: How many images or paths each metric takes.
        repeats: How many seeds to score with, for a mean and a spread.
        seed: The first of those seeds.
        device: Where to compute. A loaded model stays where it is.
        precision: `auto` or `full`, as for `load`.
    """
    if repeats < 1 or seed < 0:
        raise UserError("repeats must be at least 1, and seed at least 0.")
    if not (built := build_metrics(metrics, features=features, samples=samples)):
        raise UserError(f"Name at least one metric: {', '.join(registry.names('metrics'))}.")
    given = as_settings(data)
    if isinstance(model_or_source, str | PathLike) and not models.is_model(model_or_source):
        subject: Any
        subject, reals = _open_both(str(model_or_source), given)
        evaluator = Evaluator(built, reals, device=choose_device(device), seed=seed)
    else:
        model = models.load(model_or_source, device, precision)
        subject, reals = model.generator, open_reals(model, given)
        training = [model.about.get("config", {}).get(section) for section in LEARNING]
        evaluator = Evaluator(
            built, reals, device=model.device, seed=seed, training=training, precision=model.precision
        )
    evaluator.check(subject, advice="")
    return evaluator.score(subject, repeats=repeats)


def open_reals(model: models.Model, given: dict[str, Any]) -> ImageSet:
    """Open real images, cropped and resized as the model's training images were, if it says how."""
    trained = model.about.get("config", {}).get("data")
    how = preparation(upgraded(trained)) if trained else {}
    return open_like(model.spec, {key: how[key] for key in how.keys() - {"resolution", "channels"}} | given)


def _open_both(source: str, given: dict[str, Any]) -> tuple[ImageSet, ImageSet]:
    # Keep the reference in colour, or grey images would score too well against it.
    images = open_images(data_settings({"channels": 3} | preparation(given) | {"source": source}))
    size = {"resolution": images.settings.resolution, "channels": images.settings.channels}
    return images, open_images(data_settings(given | size))
