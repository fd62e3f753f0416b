"""The mean and covariance of features, and the .npz files of `mu` and `sigma` in which they are published."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.data import DataSettings, ImageSet
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.weights import digest
from sgan_lightning.files import replacing, user_path
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.interfaces.metric import Statistics
from sgan_lightning.models.limits import damage_reported


def with_float64(device: torch.device) -> torch.device:
    return torch.device("cpu") if device.type == "mps" else device


def gaussian(features: Tensor, device: torch.device) -> Statistics:
    """Return the mean and covariance of features [N, D] in float64, reading a block at a time."""
    if len(features) < 2:
        raise UserError("A Fréchet distance needs 2 images a side, but has only 1.")
    blocks, device = features.split(4096), with_float64(device)
    mean = torch.stack([block.to(device).double().sum(0) for block in blocks]).sum(0) / len(features)
    covariance = mean.new_zeros(len(mean), len(mean))
    for block in blocks:
        centred = block.to(device).double() - mean
        covariance.addmm_(centred.T, centred)
    return Statistics(mean.cpu(), covariance.cpu() / (len(features) - 1), len(features))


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
