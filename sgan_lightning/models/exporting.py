"""Writes a MODEL in another format."""

from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning import registry
from sgan_lightning.config.paths import public_record
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import claiming, replacing, user_path
from sgan_lightning.interfaces import Format, SavedNetwork, Snapshot
from sgan_lightning.models.conditioning import without_training_labels
from sgan_lightning.models.model import Model
from sgan_lightning.models.reading import DEMO, RUN_MODEL, locate, read_snapshot, short_name
from sgan_lightning.models.saved import save
from sgan_lightning.nn import relative_error

RUN_FILES = (RUN_MODEL, "best*.safetensors", "run.json", "config.yaml", "metrics.jsonl", "*.log")


def export(
    model: str | Path | Model,
    format: str,
    out: str | Path,
    *,
    half: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write a model's averaged generator in another format, and return the path.

    Args:
        model: A MODEL, or a loaded one.
        format: One of safetensors, hub, onnx, onnx-split, web and rosinality, or a plugin's format.
        out: The file to write, or for hub, onnx-split and web the folder.
        half: Store the large weights as float16, which halves the file. They open as float32 again.
        overwrite: Replace what is at `out`.
        **options: The format's own. onnx-split and web take `directions`: those, their files or folders
            of them. web also takes a `title`, and as `runtime` a local copy of ONNX Runtime Web.
    """
    is_native, out = format in ("safetensors", "hub"), user_path(out)
    writer = _writer(format, options | {"half": half and not is_native})
    target = out / RUN_MODEL if format == "hub" or out.is_dir() else out
    _check_place(out, target, overwrite)
    with claiming([target], overwrite, [] if isinstance(model, Model) else [locate(model)]):
        writer.write(_snapshot(model, half and is_native), out)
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
        return replace(saved, state={name: halved(x) for name, x in saved.state.items()}) if half else saved

    about = public_record(without_training_labels(about | model.about))
    others = {name: stored(saved) for name, saved in model.networks.items()}
    return Snapshot(model.spec, stored(save(model.generator)), about=about, exported=True, networks=others)


def halved(value: Tensor) -> Tensor:
    """Convert to float16, unless the tensor is too small to matter or outside float16's range."""
    worthwhile = value.dtype == torch.float32 and value.numel() >= 2048
    return value.half() if worthwhile and relative_error(value.half(), value) < 1e-3 else value


def lineage(about: dict[str, Any]) -> list[dict[str, Any]]:
    """List a model's record, then that of the one it was fine-tuned from, and so on."""
    return [about, *(lineage(about["origin"]) if "origin" in about else [])]


def licences_of(about: dict[str, Any]) -> list[str]:
    """List the terms of a model and of those that it comes from."""
    return list(dict.fromkeys(str(record["licence"]) for record in lineage(about) if "licence" in record))


def credits_of(about: dict[str, Any]) -> dict[str, bytes]:
    """Return the files that a folder must hold to give credit: the demo's, if this model comes from it."""
    is_owed = any(record.get("credits") == "demo" for record in lineage(about))
    return {"CREDITS.txt": DEMO.with_name("CREDITS.txt").read_bytes()} if is_owed else {}


def terms_of_blend(base: dict[str, Any], other: dict[str, Any]) -> dict[str, str]:
    """Return the entries that `base` needs in its record once it holds weights of `other` too."""
    new = [licence for licence in licences_of(other) if licence not in " ".join(licences_of(base))]
    terms = {"licence": " ".join([base.get("licence", ""), *new]).strip()} if new else {}
    return terms | ({"credits": "demo"} if credits_of(other) else {})


def write_folder(folder: Path, files: dict[str, bytes]) -> None:
    """Write an export's files. They are all made first, so that a failure leaves an earlier export whole."""
    for name, content in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)


def _check_place(out: Path, target: Path, overwrite: bool) -> None:
    """Refuse a folder that has files, and even with `overwrite` a run's own files: an export holds less."""
    in_run = (target.parent / "run.json").is_file() and any(map(target.match, RUN_FILES))
    if in_run or (target.is_file() and target.match("checkpoints/*.ckpt")):
        raise UserError(
            f"{out} belongs to a training run, which an export would damage. Choose another place."
        )
    if not overwrite and any(out.glob("*")):
        raise UserError(f"{out} already exists. Choose another place, or give --overwrite.")


def _writer(name: str, options: dict[str, Any]) -> Format:
    """Build a format. Its constructor says which options it takes."""
    names = registry.names("formats")
    if name in names and (cls := registry.load("formats", name)).write is not Format.write:
        given = {key: value for key, value in options.items() if value}
        if unknown := sorted(given.keys() - signature(cls).parameters.keys()):
            raise UserError(f"The format {name} takes no --{unknown[0]}.")
        return cls(**given)
    raise UserError(f"Models cannot be exported as '{name}'. {suggest(name, filter(_can_write, names))}")


def _can_write(name: str) -> bool:
    try:
        return registry.load("formats", name).write is not Format.write
    except UserError:  # a broken plugin fails only those who ask for it
        return False
