"""Phases replayed as graphs: one for a micro-batch's two passes, and one for the optimiser's step.

Accumulation is then repeated replay, and the averaging over ranks lies between the two graphs.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.graphs import Graph, Recorder, RefuseHostWork, call_eagerly
from sgan_lightning.interfaces import Clock
from sgan_lightning.training.batches import Batch
from sgan_lightning.training.dry_run import compare, dry_run, outcomes, require_close, without_trace
from sgan_lightning.training.eager import Eager
from sgan_lightning.training.means import Values
from sgan_lightning.training.phases import Phase
from sgan_lightning.training.players import learning, parameters_of, stays_on_device, step_if_finite

# A replay runs the eager kernels, but sums made by atomic additions differ from call to call, and half
# precision enlarges that.
TOLERANCE = 0.05


class Replayed:
    """Stands in for `Eager` on these phases. Capturing them checks them, and leaves no trace in the run."""

    def __init__(self, eager: Eager, phases: Sequence[Phase], batch: Batch, recorder: Recorder) -> None:
        self.module, self.optimizers = eager.module, eager.optimizers
        self.batch = batch.map(torch.clone)
        self.graphs: dict[str, Graph[Values]] = {}
        device, eager = batch.images.device, replace(eager)
        with recorder.session():
            # All the warm-ups come first, so that they and the graphs never need memory at the same time.
            expected = outcomes(eager, phases, self.batch)
            self.reached = {name: set(outcome.parameters) for name, outcome in expected.items()}
            # A capture that breaks halfway is hard to recover from, so look for the usual causes first.
            with RefuseHostWork(device) if device.type != "cpu" else nullcontext():
                dry_run(replace(eager, call=call_eagerly), phases, self.batch)
            self.gradients = {p: torch.zeros_like(p) for p in set().union(*self.reached.values())}
            with without_trace(self.module, device):
                for phase in phases:
                    self.begin(phase)
                    work = partial(eager.accumulate, phase, self.batch)
                    self.graphs[phase.name] = Graph(work, recorder, self.batch.images)
            compare(outcomes(self, phases, self.batch), expected, TOLERANCE)

    def holds(self, clock: Clock) -> bool:
        return all(graph.inputs.hold(clock) for graph in self.graphs.values())

    def begin(self, phase: Phase) -> None:
        """A parameter that the phase does not reach has no gradient, so that its optimiser leaves it be."""
        reached = self.reached[phase.name]
        for parameter in parameters_of(self.optimizers[phase.player]):
            parameter.grad = self.gradients[parameter] if parameter in reached else None
        if reached:
            torch._foreach_zero_([self.gradients[parameter] for parameter in reached])

    def accumulate(self, phase: Phase, batch: Batch, backward: Callable[..., None] | None = None) -> Values:
        for fixed, given in zip(self.batch.tensors(), batch.tensors(), strict=True):
            fixed.copy_(given)
        names, values = self.graphs[phase.name].replay(self.module.clock)
        return Values(names, values.clone())


class ReplayedUpdate:
    """An optimiser's step over the gradients that it has now."""

    @staticmethod
    def is_possible(optimizer: torch.optim.Optimizer) -> bool:
        reached = [parameter for parameter in learning(optimizer) if parameter.grad is not None]
        return bool(reached) and stays_on_device(optimizer) and all(p in optimizer.state for p in reached)

    def __init__(self, optimizer: torch.optim.Optimizer, recorder: Recorder) -> None:
        self.optimizer, self.settings = optimizer, _settings(optimizer)
        self.state = {p: optimizer.state[p] for p in learning(optimizer) if p.grad is not None}
        weights = [parameter.detach() for parameter in self.state]
        tensors = [*weights, *(x for state in self.state.values() for x in state.values())]
        step = partial(step_if_finite, optimizer)
        with recorder.session():
            before = [tensor.clone() for tensor in tensors]

            def change_by(work: Callable[[], object]) -> Tensor:
                try:
                    work()
                    return torch.cat(
                        [(now - was).flatten() for now, was in zip(weights, before, strict=False)]
                    )
                finally:
                    torch._foreach_copy_(tensors, before)

            def record() -> None:
                self.graph = Graph(step, recorder, weights[0])

            expected = change_by(step)
            change_by(record)
            require_close(change_by(self.replay), expected, TOLERANCE, "the optimiser's step")

    def holds(self) -> bool:
        """Whether the graph is still valid. It freezes the state's addresses and all but the rate."""
        state = self.optimizer.state
        same_state = all(state.get(parameter) is held for parameter, held in self.state.items())
        return same_state and _settings(self.optimizer) == self.settings

    def replay(self) -> Tensor:
        return self.graph.replay(Clock()).clone()


def _settings(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [{key: group[key] for key in group.keys() - {"lr", "params"}} for group in optimizer.param_groups]
