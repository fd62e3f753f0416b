"""The project's own two formats: a safetensors model, and a training checkpoint."""

import json
import pickle
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from sgan_lightning import registry
from sgan_lightning.config.paths import shareable
from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing, utf8_name
from sgan_lightning.interfaces import Format, ImageSpec, SavedNetwork, Snapshot
from sgan_lightning.models.limits import DamagedFileError as DamagedFileError
from sgan_lightning.models.limits import check_archive, check_file_size, damage_reported
from sgan_lightning.models.pickles import is_safetensors

FORMAT_VERSION = 1
HEADER = "sgan_lightning"  # the key of our description, in both formats


def check_version(header: dict[str, Any], path: Path) -> None:
    """Refuse a file that a later release wrote."""
    if header["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {header['format_version']}, and this sgan-lightning reads up to "
            f"{FORMAT_VERSION}. Upgrade sgan-lightning to open it."
        )


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a whole checkpoint without running any code, after verifying its checksums."""
    check_file_size(path)
    with damage_reported(path):
        with zipfile.ZipFile(path) as archive:
            check_archive(archive, path)
            if archive.testzip() is not None:
                raise ValueError("a checksum does not match")
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise ValueError("it holds more than tensors and plain data") from None
        if not isinstance(checkpoint, dict) or HEADER not in checkpoint:
            raise UserError(f"{path} is not a checkpoint of sgan-lightning.")
        check_version(checkpoint[HEADER], path)
    return checkpoint


def _is_foreign_checkpoint(path: Path) -> bool:
    """Tell whether a .ckpt file is another project's. Ours is a zip whose pickle holds `HEADER`."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return True
    with damage_reported(path), zipfile.ZipFile(path) as archive:
        check_archive(archive, path)
        pickles = (archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl"))
        return not any(HEADER.encode() in each for each in pickles)


class CheckpointFormat(Format):
    """A training checkpoint (.ckpt): both players and the average."""

    def read(self, path: Path) -> Snapshot | None:
        if path.suffix.lower() != ".ckpt" or _is_foreign_checkpoint(path):
            return None
        checkpoint = read_checkpoint(path)
        header, state = checkpoint[HEADER], checkpoint["state_dict"]

        def network(role: str, prefix: str) -> SavedNetwork:
            weights = {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
            return _network(header[role], weights)

        return Snapshot(
            _spec(header),
            network("generator", "average."),
            network("generator", "generator."),
            network("discriminator", "discriminator."),
            dict(header["about"]),
        )


class SafetensorsFormat(Format):
    """The averaged generator with its config (.safetensors)."""

    def read(self, path: Path) -> Snapshot | None:
        if path.suffix.lower() != ".safetensors" and not is_safetensors(path):
            return None
        with damage_reported(path), utf8_name(path) as name, safe_open(name, "pt") as file:
            text, keys = (file.metadata() or {}).get(HEADER), file.keys()
            if text is None:
                return None
            header = json.loads(text)
            check_version(header, path)
            stored = {key: file.get_tensor(key) for key in keys}
            state = {key: x.float() if x.dtype == torch.float16 else x for key, x in stored.items()}
            return Snapshot(_spec(header), _network(header["generator"], state), about=dict(header["about"]))

    def write(self, snapshot: Snapshot, path: Path) -> None:
        state = snapshot.generator.state
        weights = {key: value.clone(memory_format=torch.contiguous_format) for key, value in state.items()}
        with replacing(path) as scratch:
            # The library's own writer leaves a file that only its owner can read.
            scratch.write_bytes(save(weights, {HEADER: json.dumps(header_of(snapshot))}))


def header_of(snapshot: Snapshot) -> dict[str, Any]:
    """Describe all of a model but its weights, in values that JSON can hold."""
    name, settings = snapshot.generator.name, snapshot.generator.settings
    if snapshot.exported and name in registry.names("generators"):
        settings = shareable(registry.load("generators", name), settings)
    return {
        "format_version": FORMAT_VERSION,
        "spec": asdict(snapshot.spec),
        "generator": {"name": name, "settings": settings},
        "about": snapshot.about,
    }


def _spec(header: dict[str, Any]) -> ImageSpec:
    spec = header["spec"]
    return ImageSpec(spec["channels"], spec["height"], spec["width"], tuple(spec["classes"]))


def _network(description: dict[str, Any], weights: dict[str, Tensor]) -> SavedNetwork:
    return SavedNetwork(description["name"], dict(description["settings"]), weights)
