"""From a config to the objects that it names."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import Trainer

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.sections import COMPONENTS
from sgan_lightning.devices import choose_device
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.runs.cluster import choose_environment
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
    for player, optimizer in build_collection(experiment, "optimizers", spec).items():
        if player not in module.players:
            raise UserError(
                f"optimizers.{player}: there is no such player. {suggest(player, module.players)}"
            )
        module.players[player].optimizer = optimizer
    module.acceleration, _ = _split_trainer(experiment)
    module.micro_batch = experiment.train.micro_batch
    return module


def build_collection(experiment: Experiment, section: str, context: ImageSpec | Path) -> dict[str, Any]:
    """A plugin's positional parameter, if it has one, gets `context`: for a logger, the run folder."""
    return {
        key: schema.build(section, *experiment.plugin(section, key), context)
        for key in experiment.config[section]
    }


def build_trainer(experiment: Experiment, root: Path | None = None) -> Trainer:
    """A Trainer with its automatic features off: callbacks decide when to log, save and stop."""
    acceleration, settings = _split_trainer(experiment)
    settings["accelerator"] = kind = choose_device(settings["accelerator"]).type
    acceleration.check(kind)
    available = torch.cuda.device_count() if kind == "cuda" else 1
    devices = settings["devices"] = available if settings["devices"] == "auto" else settings["devices"]
    if isinstance(devices, list) and (kind != "cuda" or not devices):
        raise UserError("trainer.devices is a list of GPU indices, which needs CUDA. Give a count instead.")
    if kind != "cpu" and (max(devices) + 1 if isinstance(devices, list) else devices) > available:
        raise UserError(f"trainer.devices is {devices}, but this machine has {available} {kind} device(s).")
    count, nodes = len(devices) if isinstance(devices, list) else devices, settings["num_nodes"]
    if settings["deterministic"]:
        settings["benchmark"] = False
    backend = "nccl" if kind == "cuda" and dist.is_available() and dist.is_nccl_available() else "gloo"
    return Trainer(
        **settings,
        strategy=GANStrategy(process_group_backend=backend) if count * nodes > 1 else "auto",
        plugins=[*choose_environment(count, nodes)],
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
