"""Who started this process, and so how it finds its rank."""

import os

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from sgan_lightning.console import say
from sgan_lightning.errors import UserError


def choose_environment(devices: int, nodes: int) -> list[ClusterEnvironment]:
    """For the Trainer's plugins. An empty list leaves the choice to Lightning."""
    ranks = devices * nodes
    if TorchElasticEnvironment.detect():  # even inside a SLURM job
        _check_count("torchrun started", int(os.environ["WORLD_SIZE"]), devices, nodes)
        return [TorchElasticEnvironment()]
    if not SLURMEnvironment.detect():
        return []
    tasks = int(os.environ["SLURM_NTASKS"])
    if ranks == 1 or (tasks == 1 and nodes == 1):  # a task on its own, which starts any other ranks itself
        return [LightningEnvironment()]
    _check_count("The SLURM job has", tasks, devices, nodes)
    if os.environ.get("SLURM_PROCID", "0") == "0":
        say(f"Waiting for the job's {tasks} tasks, which `srun` must have started.")
    try:
        # Lightning's requeueing would save in the middle of a step, and later load that file unasked.
        environment = SLURMEnvironment(auto_requeue=False)
        environment.validate_settings(devices, nodes)
    except (RuntimeError, ValueError) as error:
        raise UserError(str(error)) from None
    return [environment]


def _check_count(launcher: str, processes: int, devices: int, nodes: int) -> None:
    if processes != devices * nodes:
        raise UserError(
            f"{launcher} {processes} process(es), but trainer.devices={devices} and "
            f"trainer.num_nodes={nodes} need {devices * nodes}, one for each device. Make them agree."
        )
