"""Brings a folder back in step with a checkpoint, after a kill, a failed write or a deleted file."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from sgan_lightning.console import say, warn
from sgan_lightning.files import replacing, write_text
from sgan_lightning.interfaces import Snapshot
from sgan_lightning.models import read_snapshot
from sgan_lightning.models.native import SafetensorsFormat
from sgan_lightning.runs.folder import Run, kimg_of, model_kimg


def rows_until(checkpoint: Path | None) -> list[dict[str, Any]]:
    """Return the rows that a checkpoint's run had logged when it was saved."""
    if checkpoint is None:
        return []
    return [row for row in Run(checkpoint.parents[1]).rows if row["kimg"] <= kimg_of(checkpoint)]


def rewind(run: Run, checkpoint: Path | None) -> None:
    """Make the folder as it was at the checkpoint, which may be another run's."""
    kimg = kimg_of(checkpoint) if checkpoint else -1
    pictures = *run.samples, *run.path.glob("scores/*-kimg-[0-9]*.[0-9][0-9][0-9].png")
    later = [path for path in pictures if kimg_of(path) > kimg]
    # After a kill, the few rows and grids since the last checkpoint are made again.
    if checkpoint is None:
        lost = bool(run.rows or later) or run.model_file.exists() or run.best_file.exists()
    else:
        lost = max(model_kimg(run.model_file), run.record.get("saved_kimg", -1)) > kimg
    if lost:
        _set_aside(run, later, restarting=checkpoint is None)
    write_text(run.metrics_file, "".join(json.dumps(row) + "\n" for row in rows_until(checkpoint)))
    if checkpoint and checkpoint not in run.checkpoints:
        copy(checkpoint, run.checkpoint_file(kimg))
    for damaged in (path for path in run.checkpoints if kimg_of(path) > kimg):
        damaged.replace(damaged.with_suffix(".damaged"))
    for path in (*later, *run.path.glob(".*.partial"), *run.path.glob("*/.*.partial")):
        path.unlink(missing_ok=True)
    run.update_record(saved_kimg=kimg)


def _set_aside(run: Run, pictures: list[Path], *, restarting: bool) -> None:
    """Move later results aside. Their checkpoints are gone, so they may be the only copy."""
    earlier = new_earlier_folder(run.path)
    for path in (run.metrics_file, run.record_file):
        if path.exists():
            copy(path, earlier / path.name)
    bests = [run.best_file, *(run.path / name for name in run.record.get("other_bests", {}))]
    for path in (run.model_file, *pictures, *(bests if restarting else ())):
        if path.exists():
            (target := earlier / path.relative_to(run.path)).parent.mkdir(exist_ok=True)
            path.rename(target)
    if restarting:
        run.update_record(best=None, other_bests={}, kept={})
    cause = "has no checkpoint, so it starts again" if restarting else "goes back to an earlier checkpoint"
    warn(f"{run.path} {cause}. Its model, rows and grids so far are in {earlier}.")


def new_earlier_folder(within: Path) -> Path:
    """Make an empty folder for results that a run is about to replace."""
    earlier = Path(tempfile.mkdtemp(prefix="earlier-", dir=within))
    earlier.chmod(within.stat().st_mode)
    return earlier


def mend_models(run: Run) -> None:
    """Write each missing, damaged or stale model file again from its checkpoint."""
    for file, checkpoint in run.stale_models.items():
        saved = read_snapshot(checkpoint)
        SafetensorsFormat().write(Snapshot(saved.spec, saved.generator, about=saved.about), file)
        say(f"Wrote {file} again, from {checkpoint.name}.")


def copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)
