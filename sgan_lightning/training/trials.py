"""Tries a step on random images before training begins, to learn its cost or to check a device.

Each trial works on a copy of the module, and leaves the random numbers as they were.
"""

import sys
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from lightning.fabric.utilities import move_data_to_device

from sgan_lightning.devices import own_randomness
from sgan_lightning.interfaces import Batch, Stage
from sgan_lightning.nn import choose_kernels
from sgan_lightning.nn.watching import OperatorMode, tensors_in
from sgan_lightning.training.growth import fit_to_stage
from sgan_lightning.training.module import GANModule
from sgan_lightning.training.phases import active, due
from sgan_lightning.training.speed.dry_runs import compare, outcomes, synchronized_time
from sgan_lightning.training.step import Step

CPU = torch.device("cpu")
QUICK_SECONDS = 6
DEVICE_TOLERANCE = 0.01  # between two devices, every operator rounds differently


class StepCost(NamedTuple):
    seconds: float
    peak_memory_mb: float | None
    batch_size: int


def measure_step(
    module: GANModule, stage: Stage, batch_size: int, device: torch.device, larger: Sequence[int] = ()
) -> StepCost:
    """Time a mean step on one device, with each lazy phase counted by its share.

    A small batch is slower for each image, so the largest of the `larger` sizes that is sure to be quick is
    timed in its place. The step is the plain one, so on a GPU training will be faster than this. It raises
    `OutOfMemoryError` if the module's micro-batch, by default the whole batch, does not fit.
    """
    with own_randomness(device, 0), choose_kernels(module.acceleration.triton, device):
        module, batch = _copy_with_batch(module, stage, batch_size)
        step, batch = _step_on(module, device), batch.map(lambda tensor: tensor.to(device))
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        # A first step allocates memory and chooses its algorithms. Only a slow CPU hardly notices that.
        if (seconds := _time(step, batch)) < QUICK_SECONDS or device != CPU:
            seconds = _time(step, batch)
        if quick := [size for size in larger if batch_size < size < batch_size * QUICK_SECONDS / seconds]:
            batch = batch.map(lambda tensor: tensor[torch.arange(max(quick)) % batch_size])
            if (seconds := _time(step, batch)) < QUICK_SECONDS / 10:
                seconds = _time(step, batch)
    return StepCost(seconds, peak_memory_mb(device), len(batch))


def _time(step: Step, batch: Batch) -> float:
    step.prepare(batch)
    seconds, device = 0.0, batch.images.device
    for phase in step.with_learners(due(step.parts.phases, step.parts.clock)):
        began = synchronized_time(device)
        step.backpropagate(phase, batch)
        step.update(phase)
        seconds += (synchronized_time(device) - began) / phase.interval
    return seconds


def check_against_cpu(module: GANModule, device: torch.device) -> None:
    """Raise `RuntimeError` or `TypeError` unless each phase gives the CPU's gradient on `device`."""
    with own_randomness(device, 0), _DrawOnHost():
        module, batch = _copy_with_batch(module, Stage(module.generator.spec.resolution), 4)
        step = _step_on(module, CPU)
        phases = step.with_learners(active(module.phases, module.clock))
        expected = outcomes(step, phases, batch)
        step, batch = _step_on(module, device), batch.map(lambda tensor: tensor.to(device))
        compare(outcomes(step, phases, batch), expected, DEVICE_TOLERANCE)
        for phase in phases:  # the optimisers must work there too
            step.backpropagate(phase, batch)
            step.update(phase)


def _copy_with_batch(module: GANModule, stage: Stage, count: int) -> tuple[GANModule, Batch]:
    module, spec = deepcopy(module).cpu().train(), module.generator.spec
    module.clock = replace(
        module.clock, steps=0, batch=count, resolution=stage.resolution, stage_kimg=stage.kimg
    )
    for network in module.parts.growable:
        network.stage = stage
    for augmentation in module.augmentations.values():
        augmentation.hold(0.5)  # so that every transform takes part
    images = torch.rand(count, spec.channels, spec.height, spec.width) * 2 - 1
    extras = {name: row.expand(count, *row.shape[1:]) for name, row in module.example_extras.items()}
    batch = module.prepare(Batch(images, torch.eye(1, spec.num_classes).repeat(count, 1), extras))
    return module, replace(batch, images=fit_to_stage(batch.images, spec, stage))


def _step_on(module: GANModule, device: torch.device) -> Step:
    module.to(device)
    return Step(module.parts, dict(zip(module.players, module.configure_optimizers(), strict=True)))


class _DrawOnHost(OperatorMode):
    """Takes every random number from the CPU's generator, so that two devices get the same ones."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Attention counts as random because of its dropout, but each device has operators of its own for it.
        if torch.Tag.nondeterministic_seeded not in operator.tags or "attention" in operator.name():
            return operator(*args, **kwargs)
        device = kwargs.get("device") or next((x.device for x in tensors_in(args)), "cpu")
        on_host = kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {})
        result = operator(*move_data_to_device(args, "cpu"), **on_host)
        in_place = operator.overloadpacket.__name__.endswith("_")
        return args[0].copy_(result) if in_place else move_data_to_device(result, device)


def peak_memory_mb(device: torch.device) -> float | None:
    """Return the most that PyTorch has held on a GPU, or else the whole process, if the system tells."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 2**20
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
