"""A step is a list of phases, derived from the parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Loss, Pass, Regularizer, Scheduled, value_at

ADVERSARIES = ("generator", "discriminator")
LATE = 10**12  # images: every schedule has ended and every network is fully grown


@dataclass(frozen=True)
class Phase:
    """One optimiser step of one player. Its terms are weighted by its interval."""

    name: str
    player: str
    terms: Mapping[str, Regularizer]
    interval: int = 1
    repeats: Scheduled = 1
    fresh_reals: bool = False

    @property
    def is_main(self) -> bool:
        return self.name == self.player


class Adversarial(Regularizer):
    """The loss as a term of one player. It is averaged within each head, and summed over the heads."""

    replayable = True

    def __init__(self, player: str, loss: Loss) -> None:
        super().__init__()
        self.player, self.loss = player, loss

    def forward(self, batch: Pass) -> Tensor:
        heads = []
        for head, fake in batch.fake_judgement.logits.items():
            loss = batch.discriminator.head_losses.get(head, self.loss)
            if self.player == "discriminator":
                heads.append(loss.discriminator(batch.real_judgement.logits[head], fake))
            else:
                real = batch.real_judgement.logits[head] if loss.relativistic else None
                heads.append(loss.generator(real, fake))
        return torch.stack([head.mean() for head in heads]).sum()


def derive_phases(
    players: Sequence[str],
    loss: Loss,
    regularizers: Mapping[str, Regularizer],
    *,
    discriminator_repeats: Scheduled,
    fresh_reals: bool,
) -> list[Phase]:
    """Give each player in turn one phase for its every-step terms, then one for each lazy term."""
    for name, term in regularizers.items():
        if not isinstance(getattr(term, "player", None), str) or name in players:
            raise UserError(f"The regulariser '{name}' must name its player, and cannot be named after one.")
    phases = []
    for player in players:
        own = {name: term for name, term in regularizers.items() if term.player == player}
        if player in ADVERSARIES:
            own = {player: Adversarial(player, loss), **own}
        main = Phase(player, player, {name: term for name, term in own.items() if term.interval == 1})
        if player == "discriminator":
            phases.append(replace(main, repeats=discriminator_repeats, fresh_reals=True))
        else:
            phases.append(replace(main, fresh_reals=fresh_reals and player == "generator"))
        lazy = {name: term for name, term in own.items() if term.interval > 1}
        phases += [Phase(name, player, {name: term}, term.interval) for name, term in lazy.items()]
    return [phase for phase in phases if phase.terms]


def active(phases: Sequence[Phase], *clocks: Clock) -> list[Phase]:
    """Return the phases with only those terms that are active at one of these clocks."""
    found = []
    for phase in phases:
        terms = {name: term for name, term in phase.terms.items() if any(map(term.active, clocks))}
        if terms:
            found.append(phase if len(terms) == len(phase.terms) else replace(phase, terms=terms))
    return found


def due(phases: Sequence[Phase], clock: Clock) -> list[Phase]:
    """List the phases that this step runs. One that repeats is listed that many times."""
    now = active([phase for phase in phases if clock.steps % phase.interval == 0], clock)
    return [phase for phase in now for _ in range(max(round(value_at(phase.repeats, clock)), 1))]


def draws_due(phases: Sequence[Phase], clock: Clock) -> int:
    """Count the batches of reals that this step takes. Without a discriminator, all phases share one."""
    return max(sum(phase.fresh_reals for phase in due(phases, clock)), 1)


def lazy_ratio(phases: Sequence[Phase], player: str) -> float:
    """Return the main phase's share of a player's optimiser steps, k / (k + 1) in StyleGAN2's appendix B."""
    return 1 / max(sum(1 / phase.interval for phase in phases if phase.player == player), 1)
