"""Keeps a run's records, and brings its folder back in step with a checkpoint after a kill or a lost file."""

import inspect
import json
import platform
import secrets
import shutil
import subprocess
import tempfile
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from sgan_lightning import ranks, registry
from sgan_lightning.callbacks.base import finish_writing, gan
from sgan_lightning.callbacks.stop import stop_of
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.sections import COLLECTIONS, COMPONENTS
from sgan_lightning.console import say, warn
from sgan_lightning.data import ImageSet
from sgan_lightning.data.module import batch_sizes
from sgan_lightning.files import replacing, write_text
from sgan_lightning.interfaces import Clock
from sgan_lightning.models import read_snapshot
from sgan_lightning.models.native import SafetensorsFormat
from sgan_lightning.runs import transfer
from sgan_lightning.runs.checks import describe_data
from sgan_lightning.runs.folder import Run, kimg_of, model_kimg
from sgan_lightning.runs.tracking import agent_run
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import warn_on_error
from sgan_lightning.training.saving import describe_part


class RunRecorder(Callback):
    """Keeps a run's records. List it after the callbacks that may stop the run, and before `Checkpoints`."""

    def __init__(self, run: Run, experiment: Experiment, images: ImageSet, checkpoint: Path | None) -> None:
        self.run, self.experiment, self.images = run, experiment, images
        self.checkpoint = checkpoint
        self.wandb_id = agent_run() or run.record.get("wandb_id") or secrets.token_hex(6)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run, experiment, module = self.run, self.experiment, gan(pl_module)
        transfer.apply_new_settings(module, experiment)
        module.about |= {"config": experiment.shareable(), "images": len(self.images)}
        ranks.gather(None)  # every rank has read the folder
        if not trainer.is_global_zero:
            return
        start = {"kimg": module.clock.kimg, **provenance(experiment)}
        module.about["versions"] = start["versions"]
        added = added_terms(module, experiment)
        run.update_record(
            config=module.about["config"],
            added_terms=added,
            digests=experiment.digests(),
            data=describe_data(self.images),
            parameters=parameter_counts(module),
            origin=module.about.get("origin"),
            wandb_id=self.wandb_id,
            grown_kimg=grown_kimg(module, experiment),
            stopped_early=early_stop(run, experiment),
            starts=[*run.record.get("starts", []), start],
        )
        shown = transfer.without_secrets(experiment).updated("regularizers", **added)
        write_text(run.config_file, shown.to_yaml())
        rewind(run, self.checkpoint)
        with warn_on_error("Writing the model"):
            mend_models(run)

    def on_publish(self, trainer: Trainer, values: Mapping[str, Any]) -> None:
        if "warnings" in values:
            finish_writing(trainer)
            for checkpoint in self.run.checkpoints[-1:]:
                self.run.keep(f"before the warning at {values['kimg']:g} kimg", checkpoint)

    def on_saved(self, kimg: float) -> list[str]:
        """Note a new checkpoint, and return the names of the pinned ones."""
        self.run.update_record(saved_kimg=kimg)
        return list(self.run.record["kept"].values())

    def note_early_stop(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Record the stop before its checkpoint, so that a kill in between cannot undo it."""
        stop, kimg = stop_of(trainer), gan(pl_module).clock.kimg
        if trainer.should_stop and not stop.interrupted and kimg < stop.kimg and trainer.is_global_zero:
            finish_writing(trainer)
            with warn_on_error("Recording the early stop"):
                self.run.update_record(stopped_early=kimg)

    on_save_checkpoint = on_train_end = note_early_stop  # type: ignore[assignment]

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        ranks.gather(None)  # the first rank has written everything


def parameter_counts(module: GANModule) -> dict[str, int]:
    """Count the parameters of the generator and of each player, without their frozen backbones."""
    networks = {"generator": module.generator} | {name: each.network for name, each in module.players.items()}
    return {name: sum(each.numel() for each in network.parameters()) for name, network in networks.items()}


def added_terms(module: GANModule, experiment: Experiment) -> dict[str, Any]:
    """Describe the regularisers that the variant has added itself, so that config.yaml shows them too."""
    entries = {key: describe_part("regularizers", term) for key, term in module.regularizers.items()}
    given = experiment.config["regularizers"]
    return {key: entry for key, entry in entries.items() if key not in given and entry["name"]}


def early_stop(run: Run, experiment: Experiment) -> float | None:
    """Return the kimg at which a callback ended the run, unless the callbacks or train.kimg have changed."""
    if not run.started:
        return None
    before, now = ((each.config["callbacks"], each.train.last_kimg) for each in (run.experiment, experiment))
    return run.record.get("stopped_early") if before == now else None


def grown_kimg(module: GANModule, experiment: Experiment) -> float:
    """Return the kimg by which the networks have trained at their full size. It is 0 unless they grow."""
    size = module.generator.spec.resolution
    step = module.clock_after(Clock(batch=max(batch_sizes(experiment.train.batch)), resolution=size)).images

    def is_grown(images: int) -> bool:
        now = module.stage_at(images)
        return (module.stage_at(max(images - step, 0)).resolution, now.alpha) == (size, 1)

    return bisect_left(range(10**12), True, key=is_grown) / 1000


def provenance(experiment: Experiment) -> dict[str, Any]:
    """Return the time, the packages' versions, and the commits of checkouts and of the working folder."""
    used = [(group, experiment.plugin(section)[0]) for section, group in COMPONENTS.items()]
    used += [
        (group, experiment.plugin(group, key)[0]) for group in COLLECTIONS for key in experiment.config[group]
    ]
    versions = {"python": platform.python_version()}
    versions |= {name: _version(name) for name in ("sgan-lightning", "torch", "lightning")}
    folders = {"working folder": Path.cwd(), "sgan-lightning": Path(__file__).parent}
    for group, name in used:
        if (distribution := registry.find(group, name).dist) and distribution.name:
            versions[distribution.name] = distribution.version
            folders.setdefault(distribution.name, Path(inspect.getfile(registry.load(group, name))).parent)
    commits = {name: commit for name, folder in folders.items() if (commit := _commit(folder))}
    return {"time": datetime.now(UTC).isoformat(timespec="seconds"), "versions": versions, "commits": commits}


_version = cache(version)


@cache
def _commit(folder: Path) -> str | None:
    """Return the folder's commit, with "-dirty" if tracked files differ. Installed packages have none."""
    if not {"site-packages", "dist-packages"} & set(folder.parts):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=10
            ).stdout.strip()
    return None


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
        SafetensorsFormat().write(read_snapshot(checkpoint), file)
        say(f"Wrote {file} again, from {checkpoint.name}.")


def copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)
