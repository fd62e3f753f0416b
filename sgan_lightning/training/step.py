"""The whole training step, in plain PyTorch. Every recipe trains by it.

A step runs the phases that are due. Each phase adds up one player's gradients over the micro-batches,
averages them over the ranks, and lets that player's optimiser step. `speed/` makes this faster on a GPU.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sgan_lightning import ranks
from sgan_lightning.graphs import Call, call_eagerly
from sgan_lightning.interfaces import Batch, Clock, value_at
from sgan_lightning.training.batches import micro_batch_sizes
from sgan_lightning.training.passes import Parts, TrainingPass
from sgan_lightning.training.phases import Phase, due
from sgan_lightning.training.players import frozen, gradients_of, learning, parameters_of, step_if_finite


class Values(NamedTuple):
    """Named scalars to log. They stay on the device, stacked so that keeping them costs one copy."""

    names: tuple[str, ...]
    stack: Tensor

    def get(self, name: str) -> Tensor:
        return self.stack[self.names.index(name)]


class PhaseResult(NamedTuple):
    """What a phase measured. If the gradient's norm is not finite, its optimiser did not step."""

    name: str
    values: list[Values]  # one for each micro-batch
    gradient_norm: Tensor


@dataclass(eq=False)
class Step:
    """Trains the parts, one step for each call of `run`."""

    parts: Parts
    optimizers: Mapping[str, Optimizer]  # by player
    # Lightning's callbacks and its profiler see into the step through these three.
    backward: Callable[..., None] = Tensor.backward
    before_update: Callable[[Optimizer], None] = lambda optimizer: None
    profile: Callable[[str], AbstractContextManager[Any]] = nullcontext
    buffers: Sequence["RunningBuffers"] = ()
    micro_batches: int = 1  # in each phase
    call: Call = call_eagerly  # how the main phases call the networks
    shared: dict[str, Any] | None = None  # what the discriminator's phase leaves for the generator's

    def run(self, parts: Parts, draws: Sequence[Batch], average_decay: float) -> list[PhaseResult]:
        """Take one step. `draws` holds a batch of reals for each phase that takes fresh ones."""
        self.parts = parts
        self.prepare(draws[0])
        schedule, results = self.schedule(draws), []
        # The last exchange between the ranks can overlap the averaged generator's move, unless it feeds it.
        overlaps = bool(schedule) and schedule[-1][0].player != "generator"
        for number, (phase, draw) in enumerate(schedule, 1):
            with self.profile(f"[phase]{phase.name}"):
                values = self.backpropagate(phase, draw)
                finish_averaging = ranks.start_average(gradients_of(self.optimizers[phase.player]))
                if overlaps and number == len(schedule):
                    move_average(parts.average, parts.generator, average_decay)
                finish_averaging()
                self.before_update(self.optimizers[phase.player])
                results.append(PhaseResult(phase.name, values, self.update(phase)))
        if not overlaps:
            move_average(parts.average, parts.generator, average_decay)

        for buffers in self.buffers:
            buffers.settle()
        if running_means := list(parts.generator.buffers()):  # they are averages already
            torch._foreach_copy_(list(parts.average.buffers()), running_means)
        for augmentation in parts.augmentations.values():
            augmentation.update(parts.clock)
        return results

    def prepare(self, draw: Batch) -> None:
        """Decide how many micro-batches a draw is split into."""
        self.micro_batches = len(draw) // self.allowed_sizes(draw)[0]

    def allowed_sizes(self, draw: Batch) -> list[int]:
        """List the sizes that a micro-batch may have, largest first."""
        setting, clock = self.parts.micro_batch, self.parts.clock
        limit = len(draw) if setting is None or setting == "auto" else round(value_at(setting, clock))
        return micro_batch_sizes(len(draw), limit, self.parts.discriminator.group_size)

    def schedule(self, draws: Sequence[Batch]) -> list[tuple[Phase, Batch]]:
        """Pair each phase that is due with its reals. One that takes no fresh reals reuses the latest."""
        phases, taken, pairs = due(self.parts.phases, self.parts.clock), 0, []
        learners = self.with_learners(phases)
        for phase in phases:
            taken += phase.fresh_reals
            if phase in learners:
                pairs.append((phase, draws[max(taken - 1, 0)]))
        return pairs

    def with_learners(self, phases: Sequence[Phase]) -> list[Phase]:
        """Keep the phases whose players have parameters to train."""
        players = {name for name, optimizer in self.optimizers.items() if learning(optimizer)}
        return [phase for phase in phases if phase.player in players]

    def backpropagate(self, phase: Phase, draw: Batch) -> list[Values]:
        """Leave the mean gradient of the phase's terms in its player's parameters."""
        self.clear_gradients(phase)
        measured = []
        for batch in draw.split(len(draw) // self.micro_batches):
            measured.append(values := self.accumulate(phase, batch, self.backward))
            if "logits/overfitting" in values.names:
                for augmentation in self.parts.augmentations.values():
                    augmentation.observe(values.get("logits/overfitting"))
        return measured

    def clear_gradients(self, phase: Phase) -> None:
        for parameter in parameters_of(self.optimizers[phase.player]):
            parameter.grad = None

    def accumulate(
        self, phase: Phase, batch: Batch, backward: Callable[..., None] = Tensor.backward
    ) -> Values:
        """Add one micro-batch's share to the player's gradients, and return the values to log."""
        # The generator needs no freezing for the discriminator, whose fakes are detached.
        exempt = {phase.player, "generator"} if phase.player == "discriminator" else {phase.player}
        others = [p for name, each in self.optimizers.items() if name not in exempt for p in learning(each)]
        with frozen(others):
            results = TrainingPass(self.parts, phase, batch, self.call if phase.is_main else call_eagerly)
            if phase.name == "discriminator" and self.shares_fakes:
                self.shared = results.share()
            elif phase.name == "generator" and self.shared:
                results.take(self.shared)
                self.shared = None
            terms = results.terms()
            total = torch.stack(list(terms.values())).sum() * (phase.interval / self.micro_batches)
            backward(total, inputs=learning(self.optimizers[phase.player]))
        values = {f"loss/{name}": value.detach() for name, value in terms.items()}
        if phase.name == "discriminator":
            values |= results.logit_statistics()
        return Values(tuple(values), torch.stack(list(values.values())))

    def update(self, phase: Phase) -> Tensor:
        """Let the player's optimiser step, and return the norm of its gradients."""
        return step_if_finite(self.optimizers[phase.player])

    @property
    def shares_fakes(self) -> bool:
        """Whether both players use one generator pass. Keeping several micro-batches' would cost memory."""
        wanted = self.parts.share_fakes and self.micro_batches == 1
        return wanted and bool(learning(self.optimizers["generator"]))


@torch.no_grad()
def move_average(average: nn.Module, source: nn.Module, decay: float) -> None:
    torch._foreach_lerp_(list(average.parameters()), list(source.parameters()), 1 - decay)


def half_life_decay(clock: Clock, half_life_kimg: float, rampup: float | None) -> float:
    """Return the share of an average that survives one step. Ramp-up caps the half-life by the run's age."""
    half_life = half_life_kimg * 1000 if rampup is None else min(half_life_kimg * 1000, clock.images * rampup)
    return 0.5 ** (clock.batch / half_life) if half_life else 0


class RunningBuffers:
    """Keeps buffers of one type finite, and equal on all ranks."""

    @classmethod
    def by_type(cls, buffers: Iterable[Tensor]) -> list["RunningBuffers"]:
        """Group the buffers. It needs them all, because neither BatchNorm nor a graph marks its changes."""
        groups = defaultdict(list)
        for buffer in buffers:
            if buffer.is_floating_point() and buffer.numel() and 0 not in buffer.stride():
                groups[buffer.dtype].append(buffer.detach())
        return [cls(group) for group in groups.values()]

    def __init__(self, buffers: list[Tensor]) -> None:
        self.buffers, self.settled = buffers, torch.cat([buffer.flatten() for buffer in buffers])
        self.flat = self.settled.clone()
        parts = self.flat.split([buffer.numel() for buffer in buffers])
        self.views = [part.view(buffer.shape) for part, buffer in zip(parts, buffers, strict=True)]

    def settle(self) -> None:
        torch._foreach_copy_(self.views, self.buffers)
        if ranks.count() > 1:  # by averaging the changes, constants stay exactly as they are
            ranks.average([self.flat.sub_(self.settled)])
            self.flat.add_(self.settled)
        torch.where(self.flat.isfinite(), self.flat, self.settled, out=self.flat)
        self.settled.copy_(self.flat)
        torch._foreach_copy_(self.buffers, self.views)
