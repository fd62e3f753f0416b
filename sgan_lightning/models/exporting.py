"""Writes a MODEL in another format."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from sgan_lightning import registry
from sgan_lightning.config.paths import public_record
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import claiming, user_path
from sgan_lightning.interfaces import Format, SavedNetwork, Snapshot
from sgan_lightning.models.conditioning import without_training_labels
from sgan_lightning.models.model import Model
from sgan_lightning.models.reading import RUN_MODEL, locate, read_snapshot, short_name
from sgan_lightning.models.saved import save
from sgan_lightning.nn import relative_error

RUN_FILES = (RUN_MODEL, "best*.safetensors", "run.json", "config.yaml", "metrics.jsonl", "*.log")


def export(
    model: str | Path | Model, format: str, out: str | Path, *, half: bool = False, overwrite: bool = False
) -> Path:
    """Write a model's averaged generator in another format, and return the path.

    Args:
        model: A MODEL, or a loaded one.
        format: One of safetensors, hub, onnx and rosinality, or the name of a plugin's format.
        out: The file to write, or for hub the folder.
        half: Store the large weights as float16, which halves the file. They open as float32 again.
        overwrite: Replace what is at `out`.
    """
    writer, out = _writer(format), user_path(out)
    if half and format not in ("safetensors", "hub"):
        raise UserError(f"Only safetensors and hub can hold half-precision weights, and {format} cannot.")
    source = None if isinstance(model, Model) else locate(model)
    _check_place(out, source, overwrite)
    with claiming([out / RUN_MODEL if format == "hub" or out.is_dir() else out], overwrite):
        writer.write(_snapshot(model, half), out)
    return out


def _snapshot(model: str | Path | Model, half: bool) -> Snapshot:
    """Gather what an export holds: the networks to draw with, and a record with nothing private in it."""
    about = {}
    if not isinstance(model, Model):
        snapshot = read_snapshot(model)
        if "config" not in snapshot.about:  # trained elsewhere
            about = {"converted_from": short_name(model)}
        model = Model.from_snapshot(snapshot, "cpu")

    def stored(saved: SavedNetwork) -> SavedNetwork:
        return replace(saved, state={name: _halved(x) for name, x in saved.state.items()}) if half else saved

    about = public_record(without_training_labels(about | model.about))
    others = {name: stored(saved) for name, saved in model.networks.items()}
    return Snapshot(model.spec, stored(save(model.generator)), about=about, exported=True, networks=others)


def _halved(value: Tensor) -> Tensor:
    """Convert to float16, unless the tensor is too small to matter or outside float16's range."""
    worthwhile = value.dtype == torch.float32 and value.numel() >= 2048
    return value.half() if worthwhile and relative_error(value.half(), value) < 1e-3 else value


def _check_place(out: Path, source: Path | None, overwrite: bool) -> None:
    """Refuse to replace the source or a run's own files, even with `overwrite`: an export holds less."""
    target = out / RUN_MODEL if out.is_dir() else out
    if source and target.exists() and target.samefile(source):
        raise UserError(f"{out} is the model being exported, and would be destroyed. Choose another place.")
    in_run = (target.parent / "run.json").is_file() and any(map(target.match, RUN_FILES))
    if in_run or (target.is_file() and target.match("checkpoints/*.ckpt")):
        raise UserError(
            f"{out} belongs to a training run, which an export would damage. Choose another place."
        )
    if not overwrite and (any(out.iterdir()) if out.is_dir() else out.exists()):
        raise UserError(f"{out} already exists. Choose another place, or give --overwrite.")


def _writer(name: str) -> Format:
    names = registry.names("formats")
    if name in names and (cls := registry.load("formats", name)).write is not Format.write:
        return cls()
    raise UserError(f"Models cannot be exported as '{name}'. {suggest(name, filter(_can_write, names))}")


def _can_write(name: str) -> bool:
    try:
        return registry.load("formats", name).write is not Format.write
    except UserError:  # a broken plugin fails only those who ask for it
        return False
