"""The one training step. It runs the phases that are due, and never asks which generation they belong to."""

from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from sgan_lightning.interfaces import value_at
from sgan_lightning.training.acceleration import EAGER
from sgan_lightning.training.batches import micro_batch_size
from sgan_lightning.training.optimizers import frozen, step_unless_non_finite
from sgan_lightning.training.passes import Fakes, TrainingPass
from sgan_lightning.training.phases import PLAYERS, Phase

if TYPE_CHECKING:
    from sgan_lightning.training.module import GANModule


class Step:
    def __init__(self, module: "GANModule") -> None:
        self.module, self.acceleration = module, module.acceleration
        self.shared: Fakes | None = None  # made for the discriminator, awaiting the generator's phase

    def run(self, phases: list[Phase], draws: list[tuple[Tensor, Tensor]]) -> None:
        """A phase that takes no fresh reals uses the latest draw, or the first if none is taken yet."""
        module, size = self.module, len(draws[0][0])
        limit = size if module.micro_batch is None else round(value_at(module.micro_batch, module.clock))
        micro = micro_batch_size(size, limit, module.discriminator.group_size)
        taken = 0
        self.acceleration.begin_step()
        for phase in phases:
            taken += phase.fresh_reals
            reals, labels = draws[max(taken - 1, 0)]
            self.run_phase(phase, list(zip(reals.split(micro), labels.split(micro), strict=True)))

    def run_phase(self, phase: Phase, micro_batches: list[tuple[Tensor, Tensor]]) -> None:
        module, optimizers = self.module, self.module.trainer.optimizers
        optimizer = optimizers[PLAYERS.index(phase.player)]
        parameters = [p for p in optimizer.param_groups[0]["params"] if p.requires_grad]
        optimizer.zero_grad()
        with frozen(optimizers[1] if phase.player == "generator" else None), self.acceleration.kernels():
            for reals, labels in micro_batches:
                terms = self._forward(phase, reals, labels, alone=len(micro_batches) == 1)
                total = torch.stack(list(terms.values())).sum() * (phase.interval / len(micro_batches))
                total.backward(inputs=parameters)
        module.adam[phase.player].tune(optimizer, module.clock)
        # Lightning's wrapper counts the steps taken through it, so `global_step` comes to count ours.
        counted = cast(list[Any], module.optimizers())[0] if phase.name == "generator" else optimizer
        skipped = step_unless_non_finite(optimizer, counted.step)
        module.non_finite.add(phase.name, skipped, {name: value.detach() for name, value in terms.items()})

    def _forward(self, phase: Phase, reals: Tensor, labels: Tensor, *, alone: bool) -> dict[str, Tensor]:
        module, shared = self.module, None
        if phase.name == "generator":
            shared, self.shared = self.shared, None
        # Holding several micro-batches' graphs would undo the point of having them.
        keep = phase.name == "discriminator" and module.share_fakes and alone
        acceleration = self.acceleration if phase.adversarial else EAGER
        batch = TrainingPass(
            module, phase, reals, labels, keep_graph=keep, shared=shared, acceleration=acceleration
        )
        terms = dict(batch.terms())
        if keep:
            self.shared = batch.drawn

        diagnostics = batch.diagnostics() if phase.name == "discriminator" else {}
        for name, value in ({f"loss/{name}": value for name, value in terms.items()} | diagnostics).items():
            module.tally.add(name, value)
        if "logits/overfitting" in diagnostics:
            for augmentation in module.augmentations.values():
                augmentation.observe(diagnostics["logits/overfitting"])
        return terms
