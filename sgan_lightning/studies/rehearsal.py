"""Finds, before a sweep's first run, what would stop a later one from starting."""

import json
from collections.abc import Sequence
from functools import cache

from sgan_lightning.config.experiment import Experiment
from sgan_lightning.console import progress, warn
from sgan_lightning.data import ImageSet, open_images
from sgan_lightning.runs import continuation, transfer
from sgan_lightning.runs.assembly import build_evaluator, build_module
from sgan_lightning.runs.memory import check_batches
from sgan_lightning.runs.tracking import wandb_mode
from sgan_lightning.studies.planning import Job, Problems


def rehearse(jobs: Sequence[Job]) -> None:
    """Prepare each data set, build each experiment, fetch its metrics' weights and look in its folder."""
    problems, opened, tried = Problems(), cache(open_images), set[str]()
    with progress("Checking the runs", len(jobs)) as advance:
        for job in jobs:
            with problems.of(job.name):
                run, experiment = job.run, job.experiment
                run.refuse_foreign_files(experiment.data.source)
                if run.started:
                    experiment = experiment.continuing(run.experiment)
                    continuation.check_same_settings(run, experiment)
                images = opened(experiment.data)
                if run.started:
                    continuation.check_same_data(run, images)
                if run.checkpoints and experiment.train.init_from != run.experiment.train.init_from:
                    transfer.check_same_origin(run.checkpoints[-1], str(experiment.train.init_from))
                if not job.finished:
                    wandb_mode(experiment.wandb)
                    _build(experiment.derive(images.spec), images, tried)
                elif experiment.with_absolute_paths().config["metrics"] != run.experiment.config["metrics"]:
                    warn(
                        f"{job.name} has finished, and keeps the scores of its old metrics. "
                        "For the new ones, raise train.kimg or use `sgan evaluate`."
                    )
            advance(1)
    problems.refuse()


def _build(experiment: Experiment, images: ImageSet, tried: set[str]) -> None:
    """`tried` saves loading the same networks and extractors for every seed and every loss."""
    config = experiment.config
    whole, scoring = (
        json.dumps(config | {"seed": 0}),
        json.dumps([config[key] for key in ("data", "generator", "metrics")] + [experiment.train.best_by]),
    )
    if whole in tried:
        return
    module = build_module(experiment, images.spec)
    devices = config["trainer"]["devices"]
    if devices != "auto":
        on_a_node = len(devices) if isinstance(devices, list) else devices
        check_batches(experiment.train, module, max(on_a_node, 1) * config["trainer"]["num_nodes"])
    if scoring not in tried:
        build_evaluator(experiment, images, module)
    tried |= {whole, scoring}
