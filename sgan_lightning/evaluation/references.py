"""Opens the real images that a metric compares with, prepared as the training set is."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeAlias

from pydantic import TypeAdapter, ValidationError

from sgan_lightning.data import DataSettings, ImageSet, inspect_images, open_images, upgraded
from sgan_lightning.data.report import some
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.evaluation.statistics import StatisticsFile, read_statistics
from sgan_lightning.interfaces import ImageSpec, InMemorySource
from sgan_lightning.interfaces.metric import Metric, Reference
from sgan_lightning.models import Model

Reals: TypeAlias = ImageSet | StatisticsFile

# The settings that carry over to another source. The rest say which images to take from one.
PREPARATION = (
    "resolution",
    "channels",
    "mirror",
    "resize_filter",
    "fit",
    "background",
    "range",
    "reader_version",
    "cache",
)


def preparation(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in PREPARATION}


def data_settings(settings: dict[str, Any]) -> DataSettings:
    known = [field.name for field in fields(DataSettings)]
    for key in settings:
        if key not in known:
            raise UserError(f"'{key}' is not a data setting. {suggest(key, known)}")
    try:
        return TypeAdapter(DataSettings).validate_python(settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{': '.join(['data', *map(str, first['loc'][:1]), first['msg']])}.") from None


def settings_like(spec: ImageSpec, settings: dict[str, Any]) -> DataSettings:
    """Ask for real images at a generator's size, with labels if it takes them. `settings` can differ."""
    size = spec.height if spec.height == spec.width else (spec.height, spec.width)
    needed = {"resolution": size, "channels": spec.channels, "conditional": bool(spec.classes)}
    return data_settings(needed | settings)


def as_trained(model: Model, given: dict[str, Any]) -> DataSettings:
    """Ask for real images that are cropped and resized as the model's were, if it says how."""
    trained = model.about.get("config", {}).get("data")
    how = preparation(upgraded(trained)) if trained else {}
    kept = {key: how[key] for key in how.keys() - {"resolution", "channels"}}
    return settings_like(model.spec, kept | given)


def open_like(spec: ImageSpec, settings: dict[str, Any]) -> ImageSet:
    return open_images(settings_like(spec, settings))


def open_reals(model: Model, given: dict[str, Any]) -> ImageSet:
    return open_images(as_trained(model, given))


def open_statistics_or_images(settings: DataSettings, spec: ImageSpec) -> Reals:
    statistics = read_statistics(settings, spec)
    return open_images(settings) if statistics is None else statistics


def as_settings(data: object) -> dict[str, Any]:
    """Return data settings, given such settings, a SOURCE, a data set or an array."""
    settings = dict(data) if isinstance(data, Mapping) and "source" in data else {"source": data}
    source = settings["source"]
    return settings | {
        "source": os.fspath(source) if isinstance(source, str | os.PathLike) else InMemorySource.of(source)
    }


def open_reference(metric: Metric, given: Reference, reals: Reals) -> Reals:
    """Open what `given` names, by default the reals. A metric that needs images gets no statistics."""
    changes: dict[str, Any] = {"source": given} if isinstance(given, str) else dict(given or {})
    inherited = dict(vars(reals.settings))
    if "source" in changes:
        inherited = preparation(inherited)
    # Labels are left out unless needed, so that conditional and unconditional runs share a protocol.
    settings = data_settings(inherited | changes | {"conditional": metric.labelled, "balance": False})
    if (settings.resolution, settings.channels) != (reals.settings.resolution, reals.settings.channels):
        raise UserError("Its `reference` cannot change the resolution or the channels.")
    if changes or isinstance(reals, StatisticsFile):
        statistics = read_statistics(settings, reals.spec)
        if statistics is not None and not metric.needs_images:
            return statistics
        if statistics is not None and not statistics.has_images:
            raise UserError(f"It needs real images, and {settings.source} holds only their statistics.")
        return open_images(settings)
    return reals if settings == reals.settings else inspect_images(settings)[0]  # reported once already


def open_held_out(metric: Metric, reference: Reals) -> ImageSet | None:
    """Open a metric's held-out images, if it has any, and refuse them if training saw some."""
    if metric.held_out is None:
        return None
    images = open_reference(metric, metric.held_out, reference)
    assert isinstance(images, ImageSet) and isinstance(reference, ImageSet)
    seen = set(reference.digests)
    if shared := [images.name(index) for index, digest in enumerate(images.digests) if digest in seen]:
        raise UserError(
            f"{len(shared):,} of the {len(images):,} held-out images are also training images: "
            f"{some(shared)}. Remove them from the held-out set."
        )
    return images
