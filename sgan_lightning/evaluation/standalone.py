"""Scores a saved model or a source of images, outside training."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch

from sgan_lightning import models, registry
from sgan_lightning.config import schema
from sgan_lightning.console import warn
from sgan_lightning.data import ImageSet, open_images
from sgan_lightning.devices import choose_device
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.evaluator import Evaluator
from sgan_lightning.evaluation.references import data_settings, preparation
from sgan_lightning.interfaces.metric import Metric, Score

Settings: TypeAlias = Mapping[str, Any]


def evaluate(
    model_or_source: str | Path | models.Model,
    data: str | Path | Settings,
    metrics: str | Sequence[str] | Mapping[str, Settings] = "fd",
    *,
    features: str | None = None,
    samples: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> dict[str, Score]:
    """Score a model, or a source of images, against real images.

    Args:
        model_or_source: A MODEL, a loaded one, or a SOURCE of images.
        data: The real images: a SOURCE, or data settings. They are brought to the size of the others.
        metrics: Plugin names, or entries with settings as in a config's `metrics`.
        features: The extractor, for every metric that has a choice.
        samples: How many images or paths each metric takes.
        repeats: How many seeds to score with, for a mean and a spread.
        seed: The first of them.
        device: Where to compute. A loaded model stays where it is.
    """
    if repeats < 1 or seed < 0:
        raise UserError("repeats must be at least 1, and seed at least 0.")
    built = _build(metrics, {"features": features, "samples": samples})
    given = dict(data) if isinstance(data, Mapping) else {"source": str(data)}
    model = model_or_source
    if not isinstance(model, models.Model):
        if not models.is_model(model):
            images, reals = _open_both(str(model), given)
            evaluator = Evaluator(built, reals, device=choose_device(device), seed=seed)
            evaluator.check(images, advice="")
            return evaluator.score(images, repeats=repeats)
        model = models.load(model, device)
    evaluator = Evaluator(built, open_reals(model, given), device=model.device, seed=seed)
    evaluator.check(model.generator, advice="")
    return evaluator.score(model.generator, repeats=repeats)


def _build(metrics: str | Sequence[str] | Mapping[str, Settings], common: Settings) -> dict[str, Metric]:
    if not isinstance(metrics, Mapping):
        metrics = {name: {} for name in ([metrics] if isinstance(metrics, str) else metrics)}
    if not metrics:
        raise UserError(f"Name at least one metric: {', '.join(registry.names('metrics'))}.")
    common = {key: value for key, value in common.items() if value is not None}
    built, unused = {}, set(common)
    for entry, node in metrics.items():
        settings = dict(node)
        name = settings.pop("name", entry)
        known = schema.parameters(registry.load("metrics", name))
        built[entry] = schema.build(
            "metrics", name, {key: common[key] for key in common if key in known} | settings
        )
        unused -= set(known)
    for key in unused:
        warn(f"'{key}' changes nothing: it is not a setting of {' or '.join(built)}.")
    return built


def open_reals(model: models.Model, given: dict[str, Any]) -> ImageSet:
    """Cropped and resized as the model's training images were, if it says how."""
    spec = model.spec
    trained = preparation(model.about.get("config", {}).get("data", {}))
    size = spec.height if spec.height == spec.width else (spec.height, spec.width)
    needed = {"resolution": size, "channels": spec.channels, "conditional": bool(spec.classes)}
    return open_images(data_settings(trained | needed | given))


def _open_both(source: str, given: dict[str, Any]) -> tuple[ImageSet, ImageSet]:
    # In colour, or grey images would be excused for a colourful reference.
    images = open_images(data_settings({"channels": 3} | preparation(given) | {"source": source}))
    size = {"resolution": images.settings.resolution, "channels": images.settings.channels}
    return images, open_images(data_settings(given | size))
