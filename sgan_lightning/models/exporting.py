"""From a MODEL to a file in another format."""

from pathlib import Path
from typing import Any

from sgan_lightning import registry
from sgan_lightning.config.paths import public_name
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import Format, Snapshot
from sgan_lightning.models.model import Model
from sgan_lightning.models.reading import RUN_MODEL, locate, read_snapshot, short_name
from sgan_lightning.models.saved import save

RUN_FILES = (RUN_MODEL, "best*.safetensors", "run.json", "config.yaml", "metrics.jsonl", "*.log")


def export(model: str | Path | Model, format: str, out: str | Path, *, overwrite: bool = False) -> Path:
    """Write the averaged generator as safetensors, onnx, rosinality, hub, or any other installed format."""
    writer, out = _writer(format), user_path(out)
    source = None if isinstance(model, Model) else locate(model)
    _check_place(out, source, overwrite)
    about = {}
    if not isinstance(model, Model):
        snapshot = read_snapshot(source or model)
        if "config" not in snapshot.about:  # trained elsewhere
            about = {"converted_from": short_name(model)}
        model = Model.from_snapshot(snapshot, "cpu")
    writer.write(
        Snapshot(model.spec, save(model.generator), about=_public(about | model.about), exported=True), out
    )
    return out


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


def _public(node: Any) -> Any:
    """Cut the local paths in plugins' settings out of a model's record."""
    if isinstance(node, dict):
        return {key: _public(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_public(value) for value in node]
    return public_name(node) if isinstance(node, str) else node


def _writer(name: str) -> Format:
    if (
        name in registry.names("formats")
        and (cls := registry.load("formats", name)).write is not Format.write
    ):
        return cls()
    writable = filter(_can_write, registry.names("formats"))
    raise UserError(f"Models cannot be exported as '{name}'. {suggest(name, writable)}")


def _can_write(name: str) -> bool:
    try:
        return registry.load("formats", name).write is not Format.write
    except UserError:  # a broken plugin fails only those who ask for it
        return False
