"""From a config to the objects that it names."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.sections import COMPONENTS
from sgan_lightning.data import ImageSet
from sgan_lightning.devices import choose_device
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.training import Acceleration, GANModule, GANStrategy


def build_module(experiment: Experiment, spec: ImageSpec) -> GANModule:
    torch.manual_seed(experiment.config["seed"])
    parts = [
        schema.build(COMPONENTS[section], *experiment.plugin(section), spec)
        for section in ("generator", "discriminator", "loss")
    ]
    parts += [build_collection(experiment, section, spec) for section in ("regularizers", "augmentations")]
    name, settings = experiment.plugin("variant")
    module = schema.construct(registry.load("variants", name), settings, *parts, path="variant")
    module.acceleration, _ = _split_trainer(experiment)
    return module


def build_collection(experiment: Experiment, section: str, spec: ImageSpec) -> dict[str, Any]:
    return {
        key: schema.build(section, *experiment.plugin(section, key), spec)
        for key in experiment.config[section]
    }


def build_evaluator(
    experiment: Experiment, images: ImageSet, module: GANModule, device: torch.device | str = "cpu"
) -> Evaluator:
    """With its weights fetched, and checked against the generator and `train.best_by`."""
    metrics = build_collection(experiment, "metrics", images.spec)
    evaluator = Evaluator(metrics, images, device=device)
    evaluator.check(module.average)
    if metrics and (best_by := experiment.train.best_by) and best_by not in evaluator.names:
        raise UserError(f"train.best_by: no metric gives '{best_by}'. {suggest(best_by, evaluator.names)}")
    return evaluator


def build_trainer(experiment: Experiment, root: Path | None = None, plugins: Sequence[Any] = ()) -> Trainer:
    """A Trainer that does nothing unasked: the clock, not Lightning, decides when to log, save and stop."""
    acceleration, settings = _split_trainer(experiment)
    settings["accelerator"] = kind = choose_device(settings["accelerator"]).type
    acceleration.check(kind)
    available = torch.cuda.device_count() if kind == "cuda" else 1
    devices = settings["devices"] = available if settings["devices"] == "auto" else settings["devices"]
    if isinstance(devices, list) and (kind != "cuda" or not devices):
        raise UserError("trainer.devices is a list of GPU indices, which needs CUDA. Give a count instead.")
    if kind != "cpu" and (max(devices) + 1 if isinstance(devices, list) else devices) > available:
        raise UserError(f"trainer.devices is {devices}, but this machine has {available} {kind} device(s).")
    several = (len(devices) if isinstance(devices, list) else devices) * settings["num_nodes"] > 1
    if settings["deterministic"]:
        settings["benchmark"] = False
    # Lightning's requeueing would save in the middle of a step, and later load that file unasked.
    cluster = [SLURMEnvironment(auto_requeue=False)] if SLURMEnvironment.detect() else []
    return Trainer(
        **settings,
        strategy=GANStrategy() if several else "auto",
        plugins=[*plugins, *cluster],
        default_root_dir=root,
        max_epochs=-1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _split_trainer(experiment: Experiment) -> tuple[Acceleration, dict[str, Any]]:
    """The section's settings for the module, and those for Lightning."""
    settings = dict(experiment.config["trainer"])
    return Acceleration(**{field.name: settings.pop(field.name) for field in fields(Acceleration)}), settings


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Its tips and warnings concern a Trainer that the user did not configure."""
    loggers = {
        logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in loggers.items():
                logger.setLevel(level)
