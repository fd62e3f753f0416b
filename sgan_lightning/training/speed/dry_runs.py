"""Runs phases without learning from them, to time and compare the ways of running them."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from sgan_lightning.devices import own_randomness
from sgan_lightning.graphs import call_eagerly
from sgan_lightning.interfaces import Batch, fixed_shapes
from sgan_lightning.nn import choose_kernels, full_precision, relative_error, require_close
from sgan_lightning.training.passes import Parts
from sgan_lightning.training.phases import Phase
from sgan_lightning.training.players import learning
from sgan_lightning.training.step import Step

# Even in float32, adding in another order moves a few activations across the kink of a leaky ReLU.
LEAST_TOLERANCE = 1e-3


class NotFiniteError(RuntimeError):
    """The plain step's gradient is not finite on this batch, so nothing can be compared with it."""


@dataclass(frozen=True)
class Outcome:
    """What a phase gave on one micro-batch."""

    parameters: list[Tensor]  # those that it reached
    gradient: Tensor  # theirs, end to end on the host
    error: float = 0  # how far the plain step is from float32 in this phase


@contextmanager
def restoring_state(parts: Parts, device: torch.device) -> Iterator[None]:
    """Put buffers, plain numbers, gradients and random generators back as they were before the block."""
    networks = [player.network for player in parts.players.values()]
    module = nn.ModuleList(
        [*networks, parts.loss, *parts.regularizers.values(), *parts.augmentations.values()]
    )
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


def dry_run(step: Step, phases: Sequence[Phase], batch: Batch) -> None:
    with restoring_state(step.parts, batch.images.device):
        for phase in phases:
            step.clear_gradients(phase)
            step.accumulate(phase, batch)


def seconds_of(step: Step, phases: Sequence[Phase], batch: Batch) -> float:
    """Time one micro-batch through these phases."""
    began = synchronized_time(batch.images.device)
    dry_run(step, phases, batch)
    return synchronized_time(batch.images.device) - began


def synchronized_time(device: torch.device) -> float:
    """Read the clock once the device has finished its work."""
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def outcomes(step: Step, phases: Sequence[Phase], batch: Batch, seed: int = 0) -> dict[str, Outcome]:
    """Find each phase's gradient, from the same random numbers whichever way the step runs."""
    found, device = {}, batch.images.device
    with restoring_state(step.parts, device):
        for index, phase in enumerate(phases):
            step.clear_gradients(phase)
            with own_randomness(device, seed * len(phases) + index):
                step.accumulate(phase, batch)
            reached = {p: p.grad for p in learning(step.optimizers[phase.player]) if p.grad is not None}
            gradients = [gradient.flatten() for gradient in reached.values()] or [torch.zeros(0)]
            found[phase.name] = Outcome(list(reached), torch.cat(gradients).cpu())
    return found


def expected_outcomes(step: Step, phases: Sequence[Phase], batch: Batch) -> dict[str, Outcome]:
    """Find the gradients that a faster route must match, and how much rounding moves them.

    The rounding is measured on the fewest images possible, since float32 takes twice the memory.
    """
    few, plain = batch.split(step.allowed_sizes(batch)[-1])[0], replace(step, call=call_eagerly)
    rounded = outcomes(plain, phases, few)
    with full_precision(), choose_kernels(False, batch.images.device):
        exact = outcomes(plain, phases, few)
    expected = {
        name: replace(outcome, error=relative_error(rounded[name].gradient, exact[name].gradient))
        for name, outcome in outcomes(step, phases, batch).items()
    }
    if any(math.isinf(each.error) or not each.gradient.isfinite().all() for each in expected.values()):
        raise NotFiniteError("the gradients are not finite")
    return expected


def compare(
    found: Mapping[str, Outcome], expected: Mapping[str, Outcome], floor: float = LEAST_TOLERANCE
) -> None:
    """Raise `MismatchError` if a gradient is further from the expected one than rounding explains."""
    for name, outcome in found.items():
        what = f"the gradient of the {name} phase"
        require_close(outcome.gradient, expected[name].gradient, expected[name].error, what, floor=floor)
