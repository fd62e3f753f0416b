"""Builds the module, the Trainer and the other objects that a config names."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import Trainer
from lightning.pytorch.plugins import environments

from sgan_lightning.config import schema
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.console import say
from sgan_lightning.devices import choose_device
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.training import Acceleration, GANModule, GANStrategy
from sgan_lightning.training.saving import assemble


def build_module(experiment: Experiment, spec: ImageSpec) -> GANModule:
    """Build the experiment's module, with first weights that follow its seed."""
    torch.manual_seed(experiment.config["seed"])
    module = assemble(GANModule, experiment.config, spec)
    module.acceleration, _ = _split_trainer(experiment)
    module.micro_batch = experiment.train.micro_batch
    return module


def build_collection(experiment: Experiment, section: str, context: ImageSpec | Path) -> dict[str, Any]:
    """Build a section's plugins. One with a positional parameter gets `context`: a logger, the run folder."""
    return {
        key: schema.build(section, *experiment.plugin(section, key), context)
        for key in experiment.config[section]
    }


def build_trainer(
    experiment: Experiment,
    root: Path | None = None,
    mps_check: Callable[[torch.device], object] | None = None,
) -> Trainer:
    """Build a Trainer with its automatic features off, since callbacks decide when to log, save and stop."""
    acceleration, settings = _split_trainer(experiment)
    settings["accelerator"] = kind = choose_device(settings["accelerator"], mps_check).type
    acceleration.check(kind)
    available = torch.cuda.device_count() if kind == "cuda" else 1
    devices = settings["devices"] = available if settings["devices"] == "auto" else settings["devices"]
    if isinstance(devices, list) and (kind != "cuda" or not devices):
        raise UserError("trainer.devices is a list of GPU indices, which needs CUDA. Give a count instead.")
    if kind != "cpu" and (max(devices) + 1 if isinstance(devices, list) else devices) > available:
        raise UserError(
            f"trainer.devices is {devices}, but the number of {kind} devices here is {available}."
        )
    count, nodes = len(devices) if isinstance(devices, list) else devices, settings["num_nodes"]
    if settings["deterministic"]:
        settings["benchmark"] = False
    backend = "nccl" if kind == "cuda" and dist.is_available() and dist.is_nccl_available() else "gloo"
    return Trainer(
        **settings,
        strategy=GANStrategy(process_group_backend=backend) if count * nodes > 1 else "auto",
        plugins=[*_environment(count, nodes)],
        default_root_dir=root,
        max_epochs=-1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _environment(devices: int, nodes: int) -> list[environments.ClusterEnvironment]:
    """Find out who started this process, and so how it learns its rank. If nobody did, Lightning chooses."""
    if environments.TorchElasticEnvironment.detect():  # even inside a SLURM job
        _check_processes("torchrun", int(os.environ["WORLD_SIZE"]), devices, nodes)
        return [environments.TorchElasticEnvironment()]
    if not environments.SLURMEnvironment.detect():
        return []
    tasks = int(os.environ["SLURM_NTASKS"])
    if nodes == 1 and 1 in (tasks, devices):  # a task on its own, which starts any other ranks itself
        return [environments.LightningEnvironment()]
    _check_processes("the SLURM job", tasks, devices, nodes)
    if os.environ.get("SLURM_PROCID", "0") == "0":
        say(f"Waiting for the job's {tasks} tasks, which `srun` must have started.")
    try:
        # Lightning's requeueing would save in the middle of a step, and later load that file unasked.
        environment = environments.SLURMEnvironment(auto_requeue=False)
        environment.validate_settings(devices, nodes)
    except (RuntimeError, ValueError) as error:
        raise UserError(str(error)) from None
    return [environment]


def _check_processes(launcher: str, processes: int, devices: int, nodes: int) -> None:
    if processes != devices * nodes:
        raise UserError(
            f"trainer.devices={devices} and trainer.num_nodes={nodes} need one process for each device, "
            f"{devices * nodes} in all, but {launcher} has {processes}. Make them agree."
        )


def _split_trainer(experiment: Experiment) -> tuple[Acceleration, dict[str, Any]]:
    """Split the `trainer` section into the module's settings and Lightning's."""
    settings = dict(experiment.config["trainer"])
    return Acceleration(**{field.name: settings.pop(field.name) for field in fields(Acceleration)}), settings


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's tips and warnings, which concern a Trainer that the user did not configure."""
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
