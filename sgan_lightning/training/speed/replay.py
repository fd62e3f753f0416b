"""Replays phases as graphs: one for a micro-batch's two passes, and one for the optimiser's step.

Accumulation is then repeated replay, and the averaging over ranks lies between the two graphs.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from lightning import Callback, LightningModule
from torch import Tensor, nn

from sgan_lightning.graphs import Graph, Recorder, RefuseHostWork, call_eagerly
from sgan_lightning.interfaces import Batch, Clock, Schedule, declares
from sgan_lightning.nn import require_close
from sgan_lightning.training.phases import ADVERSARIES, Phase
from sgan_lightning.training.players import (
    gradients_of,
    learning,
    parameters_of,
    stays_on_device,
    step_if_finite,
)
from sgan_lightning.training.speed.dry_runs import (
    LEAST_TOLERANCE,
    compare,
    dry_run,
    expected_outcomes,
    outcomes,
    restoring_state,
)
from sgan_lightning.training.step import Step, Values

BACKWARD_HOOKS = ("backward", "on_before_backward", "on_after_backward")


@dataclass(eq=False)
class ReplayedStep(Step):
    """Replays the phases that it has captured, and runs the others as the plain step does."""

    graphs: dict[str, Graph[Values]] = field(default_factory=dict)
    # The graphs read and write these very tensors.
    inputs: list[Tensor] = field(default_factory=list)
    gradients: dict[str, dict[Tensor, Tensor]] = field(default_factory=dict)  # by phase and parameter

    def plain(self) -> Step:
        """Make a step that does the same work without graphs or hooks."""
        return Step(self.parts, self.optimizers, micro_batches=self.micro_batches, call=self.call)

    def capture(self, phases: Sequence[Phase], batch: Batch, recorder: Recorder) -> None:
        """Capture these phases and check their replays. This leaves no trace in the run."""
        device, plain, batch = batch.images.device, self.plain(), batch.map(torch.clone)
        self.inputs = batch.tensors()
        with recorder.session():
            # All the warm-ups come first, so that they and the graphs never need memory at the same time.
            expected = expected_outcomes(plain, phases, batch)
            # A capture that breaks halfway is hard to recover from, so look for the usual causes first.
            with RefuseHostWork(device) if device.type != "cpu" else nullcontext():
                dry_run(replace(plain, call=call_eagerly), phases, batch)
            reached = {p for outcome in expected.values() for p in outcome.parameters}
            fixed = {p: torch.zeros_like(p) for p in reached}
            self.gradients = {name: {p: fixed[p] for p in each.parameters} for name, each in expected.items()}
            with restoring_state(self.parts, device):
                for phase in phases:
                    self.clear_gradients(phase)
                    self.graphs[phase.name] = Graph(
                        partial(plain.accumulate, phase, batch), recorder, batch.images
                    )
            compare(outcomes(self, phases, batch), expected)

    def graphs_hold(self) -> bool:
        """Whether every graph took the branches that the present clock calls for."""
        return all(graph.inputs.hold(self.parts.clock) for graph in self.graphs.values())

    def release(self) -> None:
        """Drop the graphs and their memory."""
        if self.graphs and self.inputs[0].is_cuda:
            torch.cuda.synchronize(self.inputs[0].device)
        self.graphs, self.inputs, self.gradients = {}, [], {}

    def clear_gradients(self, phase: Phase) -> None:
        """Zero the graph's gradients. Parameters outside it get none, so the optimiser leaves them alone."""
        fixed = self.gradients.get(phase.name, {})
        for parameter in parameters_of(self.optimizers[phase.player]):
            parameter.grad = fixed.get(parameter)
        if fixed:
            torch._foreach_zero_(list(fixed.values()))

    def accumulate(
        self, phase: Phase, batch: Batch, backward: Callable[..., None] = Tensor.backward
    ) -> Values:
        if phase.name not in self.graphs:
            return super().accumulate(phase, batch, backward)
        for fixed, given in zip(self.inputs, batch.tensors(), strict=True):
            fixed.copy_(given)
        names, values = self.graphs[phase.name].replay(self.parts.clock)
        return Values(names, values.clone())


class ReplayedUpdate:
    """Replays an optimiser's step over the gradient tensors that it has now."""

    @staticmethod
    def is_possible(optimizer: torch.optim.Optimizer) -> bool:
        """Whether an eager step has made the state, and these gradients would give a step to check."""
        reached = [parameter for parameter in learning(optimizer) if parameter.grad is not None]
        ready = bool(reached) and stays_on_device(optimizer) and all(p in optimizer.state for p in reached)
        return ready and bool(nn.utils.get_total_norm(gradients_of(optimizer)).isfinite())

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
            require_close(change_by(self.replay), expected, 0, "the optimiser's step", floor=LEAST_TOLERANCE)

    def holds(self) -> bool:
        """Whether the graph is still valid. It freezes the state's addresses and all but the rate."""
        state = self.optimizer.state
        same_state = all(state.get(parameter) is held for parameter, held in self.state.items())
        return same_state and _settings(self.optimizer) == self.settings

    def replay(self) -> Tensor:
        return self.graph.replay(Clock()).clone()


def _settings(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [{key: group[key] for key in group.keys() - {"lr", "params"}} for group in optimizer.param_groups]


def obstacles(step: Step, phases: Sequence[Phase], hooked: Sequence[object] = ()) -> dict[str, list[str]]:
    """Name the classes that keep each phase from being replayed. `hooked` holds module and callbacks."""
    parts, found = step.parts, {}
    for phase in phases:
        # A term could reach any of these through its pass.
        reachable = [parts.generator, parts.discriminator, parts.players[phase.player].network, parts.mixing]
        reachable += [*parts.augmentations.values(), *phase.terms.values()]
        if phase.name in ADVERSARIES:
            reachable += [parts.loss, *parts.discriminator.head_losses.values()]
        found[phase.name] = [
            *filter(_hooks_into_backward, hooked),
            *(part for part in reachable if not declares(part, "replayable")),
        ]
    if step.shares_fakes and found.keys() >= set(ADVERSARIES):  # one pass of the generator spans both phases
        found |= dict.fromkeys(ADVERSARIES, found["generator"] + found["discriminator"])
    return {name: sorted({type(part).__name__ for part in blocking}) for name, blocking in found.items()}


def _hooks_into_backward(owner: object) -> bool:
    """Whether any hook surrounds the backward pass. A replay runs no Python, so would skip it."""
    base = Callback if isinstance(owner, Callback) else LightningModule
    return any(getattr(type(owner), hook, None) is not getattr(base, hook, None) for hook in BACKWARD_HOOKS)


def structure(step: Step, phases: Sequence[Phase]) -> object:
    """List what a graph freezes, apart from its guards: terms, parameters and the parts' plain settings."""
    own = step.parts
    parts = [own.loss, own.mixing, *own.regularizers.values(), *own.augmentations.values()]
    settings = [
        [value for value in vars(part).values() if isinstance(value, int | float | str | Schedule)]
        for part in parts
        if declares(part, "replayable")
    ]
    parameters = [
        (p.data_ptr(), p.requires_grad) for each in step.optimizers.values() for p in parameters_of(each)
    ]
    return [(phase.name, *phase.terms) for phase in phases], list(map(id, parts)), settings, parameters
