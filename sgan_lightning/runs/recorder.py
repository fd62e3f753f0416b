"""Keeps run.json and config.yaml: what a run is, what it was made with, and how it stands."""

import inspect
import platform
import secrets
import subprocess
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
from sgan_lightning.data import ImageSet
from sgan_lightning.data.module import batch_sizes
from sgan_lightning.files import write_text
from sgan_lightning.interfaces import Clock
from sgan_lightning.runs import recovery, transfer
from sgan_lightning.runs.checks import describe_data
from sgan_lightning.runs.folder import Run
from sgan_lightning.runs.tracking import agent_run
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import warn_on_error
from sgan_lightning.training.saving import describe_part


class RunRecorder(Callback):
    """Keeps a run's records. List it after the callbacks that may stop the run, and before `Checkpoints`."""

    def __init__(self, run: Run, experiment: Experiment, images: ImageSet, checkpoint: Path | None) -> None:
        self.run, self.experiment, self.images = run, experiment, images
        self.checkpoint, agent = checkpoint, agent_run()
        self.wandb_id = agent.id if agent else run.record.get("wandb_id") or secrets.token_hex(6)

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
            origin=module.about.get("origin"),
            wandb_id=self.wandb_id,
            grown_kimg=grown_kimg(module, experiment),
            stopped_early=early_stop(run, experiment),
            starts=[*run.record.get("starts", []), start],
        )
        shown = transfer.without_secrets(experiment).updated("regularizers", **added)
        write_text(run.config_file, shown.to_yaml())
        recovery.rewind(run, self.checkpoint)
        with warn_on_error("Writing the model"):
            recovery.mend_models(run)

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
