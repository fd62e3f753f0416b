"""Running phases without learning from them, to measure and compare the ways of running them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from sgan_lightning.devices import own_randomness
from sgan_lightning.interfaces import fixed_shapes
from sgan_lightning.training.batches import Batch
from sgan_lightning.training.eager import Eager
from sgan_lightning.training.phases import Phase
from sgan_lightning.training.players import learning

if TYPE_CHECKING:
    from sgan_lightning.training.graphs import Replayed


class MismatchError(RuntimeError):
    pass


@dataclass(frozen=True)
class Outcome:
    """What a micro-batch gave: the parameters that it reached, and their gradients end to end on the host."""

    parameters: list[Tensor]
    gradient: Tensor


@contextmanager
def without_trace(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Afterwards, buffers, plain numbers, gradients and random generators are as they were."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    gradients = [(parameter, parameter.grad) for parameter in module.parameters()]
    numbers = [
        (part, {name: value for name, value in vars(part).items() if type(value) in (int, float)})
        for part in module.modules()
    ]
    try:
        with own_randomness(device, 0), fixed_shapes():
            yield
    finally:
        for buffer, before in buffers:
            buffer.detach().copy_(before)
        for parameter, gradient in gradients:
            parameter.grad = gradient
        for part, values in numbers:
            vars(part).update(values)


def dry_run(runner: "Eager | Replayed", phases: Sequence[Phase], batch: Batch) -> None:
    with without_trace(runner.module, batch.images.device):
        for phase in phases:
            runner.begin(phase)
            runner.accumulate(phase, batch)


def outcomes(
    runner: "Eager | Replayed", phases: Sequence[Phase], batch: Batch, seed: int = 0
) -> dict[str, Outcome]:
    """A dry run, from the same random numbers whichever way it is run."""
    found, device = {}, batch.images.device
    with without_trace(runner.module, device):
        for index, phase in enumerate(phases):
            runner.begin(phase)
            with own_randomness(device, seed * len(phases) + index):
                runner.accumulate(phase, batch)
            reached = {p: p.grad for p in learning(runner.optimizers[phase.player]) if p.grad is not None}
            gradients = [gradient.flatten() for gradient in reached.values()] or [torch.zeros(0)]
            found[phase.name] = Outcome(list(reached), torch.cat(gradients).cpu())
    return found


def compare(found: dict[str, Outcome], expected: dict[str, Outcome], tolerance: float) -> None:
    for name, outcome in found.items():
        require_close(
            outcome.gradient, expected[name].gradient, tolerance, f"the gradient of the {name} phase"
        )


def require_close(found: Tensor, expected: Tensor, tolerance: float, what: str) -> None:
    if found.shape != expected.shape:
        raise MismatchError(f"{what} reaches other parameters than the eager one")
    error, size = float((found - expected).norm()), float(expected.norm())
    both_diverge = not (expected.isfinite().all() or found.isfinite().all())
    if not (error <= tolerance * size or both_diverge):
        raise MismatchError(f"{what} differs from the eager one by {error / max(size, 1e-30):.1%}")


def seconds_of(runner: "Eager | Replayed", phases: Sequence[Phase], batch: Batch) -> float:
    """The time of one micro-batch through these phases."""
    device = torch.get_device_module(batch.images.device)
    with without_trace(runner.module, batch.images.device):
        device.synchronize()
        began = time.perf_counter()
        for phase in phases:
            runner.begin(phase)
            runner.accumulate(phase, batch)
        device.synchronize()
        return time.perf_counter() - began
