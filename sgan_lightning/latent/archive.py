"""The file behind latents and directions: an .npz of plain arrays, and a JSON record of their model."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing, user_path
from sgan_lightning.models import Model
from sgan_lightning.models.limits import damage_reported

FORMAT_VERSION = 1


def write_archive(path: str | Path, tensors: Mapping[str, Tensor | None], record: Mapping[str, Any]) -> Path:
    arrays: dict[str, Any] = {
        name: value.numpy(force=True) for name, value in tensors.items() if value is not None
    }
    path = user_path(path)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, record=json.dumps({"format_version": FORMAT_VERSION, **record}), **arrays)
    return path


def check_file(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name the file in it that you want.")
    if not path.exists():
        raise UserError(f"There is no file {path}.")


def read_archive(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Its arrays as float32, and its record, which is empty if another program wrote it."""
    check_file(path)
    if not is_zipfile(path):
        raise UserError(f"{path} is not a whole .npz file, which is how latents and directions are saved.")
    with damage_reported(path), np.load(path, allow_pickle=False) as archive:
        record = dict(json.loads(archive["record"].item())) if "record" in archive else {}
        if record.get("format_version", 0) > FORMAT_VERSION:
            raise UserError(f"{path} was saved by a newer sgan-lightning. Upgrade to open it.")
        names = [name for name in archive if name != "record"]
        tensors = {name: torch.from_numpy(archive[name].astype(np.float32)) for name in names}
    if not all(value.isfinite().all() for value in tensors.values()):
        raise UserError(f"{path} holds NaN or infinity.")
    return tensors, record


def check_model(model: Model, fingerprint: str, what: object) -> None:
    """Pivotal tuning leaves W in place, so a model also takes what was made for its `about["tuned_from"]`."""
    if fingerprint not in (model.fingerprint, model.about.get("tuned_from")):
        raise UserError(
            f"{what} belongs to the model {fingerprint}, and this is {model.fingerprint}. Each checkpoint "
            "of a run, and each tuned.safetensors, is a model of its own. Use that model, or make it again."
        )
