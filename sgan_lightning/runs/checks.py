"""Everything that can refuse a run before its first step. Nothing here writes to its folder."""

import json
from collections.abc import Callable
from pathlib import Path

import torch

from sgan_lightning import data
from sgan_lightning.callbacks.scores import check_mode, training_settings
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.data import DataSettings, ImageSet
from sgan_lightning.data.module import batch_sizes
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.evaluation.evaluator import build_metrics
from sgan_lightning.runs import continuation, transfer
from sgan_lightning.runs.assembly import build_collection, build_module
from sgan_lightning.runs.folder import Run
from sgan_lightning.runs.tracking import wandb_mode
from sgan_lightning.training import GANModule
from sgan_lightning.training.batches import check_batches

MAX_BATCH, MAX_BATCH_VALUES = 16384, 2**32
OpenImages = Callable[[DataSettings], ImageSet]


def check_launch(
    experiment: Experiment,
    run: Run,
    open_images: OpenImages = data.open_images,
    tried: set[str] | None = None,
) -> None:
    """Make every check of `train`. Share `tried` between runs to avoid repeating the same builds."""
    experiment, images, _ = check_folder(experiment, run, open_images)
    if run.finished and experiment.train.last_kimg <= run.experiment.train.last_kimg:
        return
    wandb_mode(experiment.wandb)
    config, tried = experiment.config, set() if tried is None else tried
    whole = json.dumps(config | {"seed": 0})
    scoring = json.dumps(
        [experiment.train.best_by, *map(config.get, ("data", "generator", "metrics", "callbacks"))]
    )
    if whole in tried:
        return
    devices = config["trainer"]["devices"]
    count = len(devices) if isinstance(devices, list) else 1 if devices == "auto" else devices
    module = checked_module(experiment, images, max(count, 1) * config["trainer"]["num_nodes"])
    if scoring not in tried:
        checked_evaluator(experiment, images, module)
    build_collection(experiment, "callbacks", images.spec)
    build_collection(experiment, "loggers", run.path)
    tried |= {whole, scoring}


def check_folder(
    experiment: Experiment, run: Run, open_images: OpenImages
) -> tuple[Experiment, ImageSet, Path | None]:
    """The experiment with nothing left to derive, its images, and the checkpoint that it goes on from."""
    run.refuse_foreign_files(experiment.data.source)
    checkpoint = continuation.newest_whole_checkpoint(run)
    if run.started:
        trained = continuation.trained_as(run, checkpoint)
        experiment = experiment.continuing(run.experiment)
        continuation.check_same_settings(run, experiment, trained)
        origin = experiment.train.init_from
        known = (
            origin == run.experiment.train.init_from
            and Path(str(origin)).name == Path(str(trained.train.init_from)).name
        )
        if checkpoint and origin and not known:
            transfer.check_same_origin(checkpoint, origin)
    images = open_images(experiment.data)
    if "data" in run.record and run.started:
        continuation.check_same_data(run, images)
    return settle(experiment, images), images, checkpoint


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
    module.about["config"] = experiment.shareable()
    return module


def checked_evaluator(
    experiment: Experiment, images: ImageSet, module: GANModule, device: torch.device | str = "cpu"
) -> Evaluator:
    """The evaluator, with its weights fetched, checked against the generator and monitored names."""
    metrics = build_metrics(build_collection(experiment, "metrics", images.spec))
    evaluator = Evaluator(metrics, images, device=device, training=training_settings(module))
    names = evaluator.names
    if metrics and (best_by := experiment.train.best_by) and best_by not in names:
        raise UserError(f"train.best_by: no metric gives '{best_by}'. {suggest(best_by, names)}")
    for settings in experiment.config["callbacks"].values():
        if settings.get("monitor") in names and "mode" in settings:
            check_mode(settings["monitor"], settings["mode"], names)
    evaluator.check(module.average)
    return evaluator
