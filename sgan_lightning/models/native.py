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
WITH_NETWORKS = 2  # the version of a model file that holds more than a generator
HEADER = "sgan_lightning"  # the key of our description, in both formats


def check_version(header: dict[str, Any], path: Path, newest: int = FORMAT_VERSION) -> None:
    """Refuse a file that a later release wrote."""
    if header["format_version"] > newest:
        raise UserError(
            f"{path} has format version {header['format_version']}, and this sgan-lightning reads up to "
            f"{newest}. Upgrade sgan-lightning to open it."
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
        critic = _network(header["discriminator"], state, "discriminator.")
        others = header.get("networks", {})
        return Snapshot(
            _spec(header),
            _network(header["generator"], state, "average."),
            _network(header["generator"], state, "generator."),
            critic if critic.state else None,
            dict(header["about"]),
            networks={name: _network(each, state, f"{name}.") for name, each in others.items()},
        )


class SafetensorsFormat(Format):
    """The averaged generator with its config, and any networks that go with it (.safetensors)."""

    def read(self, path: Path) -> Snapshot | None:
        if path.suffix.lower() != ".safetensors" and not is_safetensors(path):
            return None
        with damage_reported(path), utf8_name(path) as name, safe_open(name, "pt") as file:
            text, keys = (file.metadata() or {}).get(HEADER), file.keys()
            if text is None:
                return None
            header = json.loads(text)
            check_version(header, path, WITH_NETWORKS)
            stored = {key: file.get_tensor(key) for key in keys}
            state = {key: x.float() if x.dtype == torch.float16 else x for key, x in stored.items()}
            others = {name: _network(x, state, f"{name}/") for name, x in header.get("networks", {}).items()}
            own = {key: x for key, x in state.items() if key.partition("/")[0] not in others}
            generator = _network(header["generator"], own)
            return Snapshot(_spec(header), generator, about=dict(header["about"]), networks=others)

    def write(self, snapshot: Snapshot, path: Path) -> None:
        with replacing(path) as scratch:
            scratch.write_bytes(self.encode(snapshot))  # `save_file` would let only its owner read it

    def encode(self, snapshot: Snapshot) -> bytes:
        others = {f"{name}/{k}": x for name, each in snapshot.networks.items() for k, x in each.state.items()}
        state = snapshot.generator.state | others
        weights = {key: value.clone(memory_format=torch.contiguous_format) for key, value in state.items()}
        return save(weights, {HEADER: json.dumps(header_of(snapshot))})


def header_of(snapshot: Snapshot) -> dict[str, Any]:
    """Describe all of a model but its weights, in values that JSON can hold."""

    def entry(group: str, network: SavedNetwork) -> dict[str, Any]:
        name, settings = network.name, network.settings
        if snapshot.exported and name in registry.names(group):
            settings = shareable(registry.load(group, name), settings)
        return {"name": name, "settings": settings}

    others = {name: entry("networks", network) for name, network in snapshot.networks.items()}
    return {
        "format_version": WITH_NETWORKS if others else FORMAT_VERSION,
        "spec": asdict(snapshot.spec),
        "generator": entry("generators", snapshot.generator),
        **({"networks": others} if others else {}),
        "about": snapshot.about,
    }


def _spec(header: dict[str, Any]) -> ImageSpec:
    spec = header["spec"]
    return ImageSpec(spec["channels"], spec["height"], spec["width"], tuple(spec["classes"]))


def _network(description: dict[str, Any], state: dict[str, Tensor], prefix: str = "") -> SavedNetwork:
    weights = {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
    return SavedNetwork(description["name"], dict(description["settings"]), weights)
