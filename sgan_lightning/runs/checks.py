"""Makes the checks that can refuse a run before its first step. None writes to the run's folder."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from sgan_lightning.callbacks.scores import check_mode, evaluator_for
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.console import warn
from sgan_lightning.data import DataSettings, ImageSet
from sgan_lightning.data.module import batch_sizes
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.evaluation.evaluator import build_metrics
from sgan_lightning.models.native import HEADER, DamagedFileError, read_checkpoint
from sgan_lightning.runs import transfer
from sgan_lightning.runs.assembly import build_collection, build_module
from sgan_lightning.runs.folder import Run, kimg_of
from sgan_lightning.runs.tracking import wandb_mode
from sgan_lightning.training import GANModule
from sgan_lightning.training.batches import check_batches

MAX_BATCH, MAX_BATCH_VALUES = 16384, 2**32


def check_launch(experiment: Experiment, images: ImageSet, run: Run, tried: set[str]) -> None:
    """Make the checks of `train` that follow `check_folder`. Runs that share `tried` skip repeated builds."""
    config = experiment.config
    whole = json.dumps(config | {"seed": 0})
    scoring = json.dumps(
        [experiment.train.best_by, *map(config.get, ("data", "generator", "metrics", "callbacks"))]
    )
    if whole in tried:
        return
    wandb_mode(experiment.wandb)
    devices = config["trainer"]["devices"]
    count = len(devices) if isinstance(devices, list) else 1 if devices == "auto" else devices
    module = checked_module(experiment, images, max(count, 1) * config["trainer"]["num_nodes"])
    if scoring not in tried:
        checked_evaluator(experiment, images, module)
    build_collection(experiment, "callbacks", images.spec)
    build_collection(experiment, "loggers", run.path)
    tried |= {whole, scoring}


def check_folder(
    experiment: Experiment,
    run: Run,
    open_images: Callable[[DataSettings], ImageSet],
    parent: Path | None = None,
) -> tuple[Experiment, ImageSet, Path | None]:
    """Return the experiment with nothing left to derive, its images, and the checkpoint to go on from."""
    run.refuse_foreign_files(experiment.data.source)
    checkpoint = newest_whole_checkpoint(run)
    if run.started:
        experiment = experiment.continuing(run.experiment)
        _check_same_experiment(run, experiment, checkpoint)
    images = transfer.with_models_classes(open_images(experiment.data), experiment, checkpoint or parent)
    if "data" in run.record and run.started:
        _check_same_data(run, images)
    return settle(experiment, images), images, checkpoint


def _check_same_experiment(run: Run, asked: Experiment, checkpoint: Path | None) -> None:
    """Compare with the config as trained, since config.yaml may be edited. Files may move but not change."""
    # Older runs have that config only in their checkpoints.
    config = run.record.get("config") or (checkpoint and about(checkpoint).get("config"))
    trained = Experiment.recorded(config) if config else run.experiment
    wanted, saved = (Experiment.recorded(each.shareable()) for each in (asked, trained))
    digests = run.record["digests"] if "digests" in run.record else run.experiment.digests()
    if changes := wanted.changes_from(saved, {}) + asked.changes_from(asked, digests):
        advice = (
            "To go on as it was, run `sgan resume RUN` with its config.yaml unedited. Otherwise choose "
            "another --out, or branch with `sgan resume RUN --from KIMG --out NEW KEY=VALUE`."
        )
        raise UserError("\n  ".join([f"{run.path} holds a different experiment:", *changes]) + f"\n{advice}")
    origin = asked.train.init_from
    is_known = origin == run.experiment.train.init_from and wanted.train.init_from == saved.train.init_from
    if checkpoint and origin and not is_known:
        transfer.check_same_origin(about(checkpoint), origin)


def about(checkpoint: Path) -> dict[str, Any]:
    return read_checkpoint(checkpoint)[HEADER]["about"]


def describe_data(images: ImageSet) -> dict[str, object]:
    return {"fingerprint": images.fingerprint, "images": len(images), "classes": list(images.spec.classes)}


def _check_same_data(run: Run, images: ImageSet) -> None:
    saved, now = run.record["data"], describe_data(images)
    if saved == now:
        return
    if saved["images"] != now["images"]:
        cause = f"it had {saved['images']:,} images and now has {len(images):,}"
    elif saved["classes"] != now["classes"]:
        cause = "its classes differ"
    else:
        cause = "the count is the same, but pixels, labels or their order differ"
    raise UserError(
        f"The data is not what {run.path} was trained on: {cause}. Restore it, or start from this run's "
        f"weights with train.init_from={run.path} and another --out."
    )


def newest_whole_checkpoint(run: Run) -> Path | None:
    for path in reversed(run.checkpoints):
        try:
            read_checkpoint(path)
        except DamagedFileError as error:
            warn(f"{error} Trying the one before it.")
        else:
            return path
    if run.checkpoints:
        raise UserError(f"Every checkpoint in {run.path} is damaged. Move them away to start the run again.")
    return None


def checkpoint_at(run: Run, kimg: float | None) -> Path:
    """Find the newest checkpoint, or the one within a step of `kimg`: each falls past a round number."""
    if kimg is None and (newest := newest_whole_checkpoint(run)):
        return newest
    if kimg is not None and run.checkpoints:
        nearest = min(run.checkpoints, key=lambda path: abs(kimg_of(path) - kimg))
        clock = read_checkpoint(nearest)[HEADER]["clock"]
        if abs(kimg_of(nearest) - kimg) * 1000 < max(clock["batch"], clock["images"] / clock["steps"]):
            return nearest
    known = ", ".join(f"{kimg_of(path):g}" for path in run.checkpoints) or "none"
    raise UserError(f"{run.path} has no such checkpoint. It has these, in kimg: {known}.")


def check_same_branch(source: Run, branch: Run, from_kimg: float | None) -> None:
    """Check where a branch left its parent, by the rows that it copied, timings included."""
    shared = [ours["kimg"] for ours, theirs in zip(branch.rows, source.rows, strict=False) if ours == theirs]
    if not shared or (from_kimg is not None and shared[-1] != kimg_of(checkpoint_at(source, from_kimg))):
        raise UserError(f"{branch.path} holds a run that did not branch from there. Choose another --out.")


def settle(experiment: Experiment, images: ImageSet) -> Experiment:
    """Fix what the data decides, and make paths absolute so that the run resumes from any directory."""
    found = experiment.updated("data", **images.settings.derived())
    return found.derive(images.spec, len(images)).with_absolute_paths()


def checked_module(experiment: Experiment, images: ImageSet, world_size: int) -> GANModule:
    spec, settings = images.spec, experiment.train
    most = min(MAX_BATCH, MAX_BATCH_VALUES // (spec.channels * spec.height * spec.width))
    if (batch := max(batch_sizes(settings.batch))) > most:
        raise UserError(
            f"train.batch is {batch:,}, past the limit of {most:,} images of this size in a step."
        )
    module = build_module(experiment, spec)
    check_batches(settings.batch, settings.micro_batch, module.discriminator.group_size, world_size)
    module.about["config"], module.example_extras = experiment.shareable(), images.extras([0], [False])
    return module


def checked_evaluator(
    experiment: Experiment, images: ImageSet, module: GANModule, device: torch.device | str = "cpu"
) -> Evaluator:
    """Build the evaluator, fetch its weights, and check it against the generator and the monitored names."""
    metrics = build_metrics(build_collection(experiment, "metrics", images.spec))
    evaluator = evaluator_for(module, metrics, images, device)
    names = evaluator.names
    if metrics and (best_by := experiment.train.best_by) and best_by not in names:
        raise UserError(f"train.best_by: no metric gives '{best_by}'. {suggest(best_by, names)}")
    for settings in experiment.config["callbacks"].values():
        if settings.get("monitor") in names and "mode" in settings:
            check_mode(settings["monitor"], settings["mode"], names)
    evaluator.check(module.average)
    return evaluator
