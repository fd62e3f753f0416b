"""A phase's work, as functions of device tensors. `graphs.py` replays these very functions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sgan_lightning.graphs import Call, call_eagerly
from sgan_lightning.training.adversarial import logit_statistics
from sgan_lightning.training.batches import Batch
from sgan_lightning.training.means import Values
from sgan_lightning.training.passes import TrainingPass
from sgan_lightning.training.phases import Phase
from sgan_lightning.training.players import frozen, learning, parameters_of, step_if_finite

if TYPE_CHECKING:
    from sgan_lightning.training.module import GANModule


@dataclass
class Eager:
    """Runs phases over `count` micro-batches. A phase is `begin`, `accumulate` for each, and `update`."""

    module: "GANModule"
    optimizers: Mapping[str, torch.optim.Optimizer]
    count: int = 1
    kernels: AbstractContextManager[Any] = field(default_factory=nullcontext)
    call: Call = call_eagerly
    shared: dict[str, Any] | None = field(default=None, init=False)  # awaiting the generator's phase

    @property
    def shares_fakes(self) -> bool:
        """Only with one micro-batch: keeping several autograd graphs would use the memory saved."""
        return self.module.share_fakes and self.count == 1 and bool(learning(self.optimizers["generator"]))

    def with_learners(self, phases: Sequence[Phase]) -> list[Phase]:
        """The phases whose players have parameters to train."""
        players = {name for name, optimizer in self.optimizers.items() if learning(optimizer)}
        return [phase for phase in phases if phase.player in players]

    def begin(self, phase: Phase) -> None:
        for parameter in parameters_of(self.optimizers[phase.player]):
            parameter.grad = None

    def accumulate(
        self, phase: Phase, batch: Batch, backward: Callable[..., None] = Tensor.backward
    ) -> Values:
        """Add one micro-batch's share to the player's gradients. Returns the values to log."""
        # The generator needs no freezing for the discriminator, whose fakes are detached.
        exempt = {phase.player, "generator"} if phase.player == "discriminator" else {phase.player}
        others = [p for name, each in self.optimizers.items() if name not in exempt for p in learning(each)]
        with frozen(others), self.kernels:
            results = TrainingPass(self.module, phase, batch, self.call if phase.is_main else call_eagerly)
            if phase.name == "discriminator" and self.shares_fakes:
                self.shared = results.share()
            elif phase.name == "generator" and self.shared:
                results.take(self.shared)
                self.shared = None
            terms = results.terms()
            total = torch.stack(list(terms.values())).sum() * (phase.interval / self.count)
            backward(total, inputs=learning(self.optimizers[phase.player]))
        values = {f"loss/{name}": value.detach() for name, value in terms.items()}
        if phase.name == "discriminator":
            values |= logit_statistics(results, self.module.loss)
        return Values(tuple(values), torch.stack(list(values.values())))

    def update(self, phase: Phase) -> Tensor:
        """The optimiser's step. Returns the gradients' norm."""
        return step_if_finite(self.optimizers[phase.player])
