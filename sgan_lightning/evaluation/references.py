"""Opens what a metric compares with: real images prepared as the training set is, or their statistics."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.config import schema
from sgan_lightning.data import DataSettings, ImageSet, inspect_images, open_images, upgraded
from sgan_lightning.data.report import some
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.weights import digest
from sgan_lightning.files import replacing, user_path
from sgan_lightning.interfaces import ImageSpec, InMemorySource
from sgan_lightning.interfaces.metric import Metric, Reference, Statistics
from sgan_lightning.models import Model
from sgan_lightning.models.limits import damage_reported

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


@dataclass(frozen=True)
class StatisticsFile:
    """Saved statistics, which stand in for the real images. Only our own files say how they were measured."""

    settings: DataSettings  # by which any images in the file are read
    spec: ImageSpec  # of what is scored
    statistics: Statistics
    protocol: dict[str, Any]
    label_values: Tensor | None  # the real images', if they are the classes of what is scored
    has_images: bool

    def __len__(self) -> int:
        return self.spec.num_classes if self.label_values is None else len(self.label_values)

    def labels(self, indices: list[int]) -> Tensor:
        """Return the real images' labels or, if those are unknown, one of each class."""
        values = torch.tensor(indices) if self.label_values is None else self.label_values[indices]
        return values if values.ndim == 2 else F.one_hot(values, self.spec.num_classes).float()

    def check(self, protocol: dict[str, Any], width: int) -> None:
        """Refuse features of another width, or with another protocol, than those of the statistics."""
        source, saved = self.settings.source, len(self.statistics.mean)
        if saved != width:
            raise UserError(
                f"{source} holds statistics of {saved:,} features, but {protocol['extractor']} gives "
                f"{width:,}. Choose the --features that made it. FID's are Inception's 2,048."
                + " To compare with its images instead, set data.image_column=arr_0."
                * self.has_images
            )
        for key, value in protocol.items():
            if self.protocol.get(key, value) != value:
                raise UserError(f"{source} was measured with {key} {self.protocol[key]}, not {value}.")


Reals: TypeAlias = ImageSet | StatisticsFile


def read_statistics(settings: DataSettings, spec: ImageSpec) -> StatisticsFile | None:
    """Return the source's statistics, or None if it has none or an array of its images was asked for."""
    path = user_path(settings.source)
    if path.suffix.lower() != ".npz" or settings.image_column or not zipfile.is_zipfile(path):
        return None
    with damage_reported(path), np.load(path) as file:
        if not {"mu", "sigma"} <= set(file):
            return None
        mean, covariance = (torch.from_numpy(file[name].astype(float)) for name in ("mu", "sigma"))
        if mean.ndim != 1 or covariance.shape != (len(mean), len(mean)):
            shapes = f"{list(mean.shape)} and {list(covariance.shape)}"
            raise UserError(f"In {path}, mu and sigma must have the shapes [D] and [D, D], not {shapes}.")
        if not (mean + covariance).isfinite().all():
            raise UserError(f"In {path}, mu or sigma holds NaN or infinity.")
        protocol: Any = (
            json.loads(str(file["protocol"])) if "protocol" in file else {"reference": digest(path)}
        )
        has_labels = spec.classes and tuple(file.get("classes", ())) == spec.classes
        labels = torch.from_numpy(file["labels"]) if has_labels else None
        statistics = Statistics(mean, covariance, protocol.get("reference_samples"))
        return StatisticsFile(settings, spec, statistics, protocol, labels, "arr_0" in file)


def write_statistics(path: Path, statistics: Statistics, protocol: dict[str, Any], reals: ImageSet) -> None:
    """Write `mu` and `sigma`, with the protocol and the labels that a score from the images would use."""
    arrays: Any = {"mu": statistics.mean, "sigma": statistics.covariance, "protocol": json.dumps(protocol)}
    if reals.spec.classes:
        arrays |= {"classes": reals.spec.classes, "labels": reals.label_values}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def preparation(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in PREPARATION}


def data_settings(settings: dict[str, Any]) -> DataSettings:
    return schema.construct(DataSettings, settings, path="data")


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
