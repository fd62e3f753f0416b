"""Which phases can be replayed, and what a recording of them depends on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lightning import Callback, LightningModule

from sgan_lightning.interfaces import Schedule, declares
from sgan_lightning.training.eager import Eager
from sgan_lightning.training.phases import ADVERSARIES, Phase
from sgan_lightning.training.players import parameters_of

if TYPE_CHECKING:
    from sgan_lightning.training.module import GANModule

BACKWARD_HOOKS = ("backward", "on_before_backward", "on_after_backward")


def parts_of(module: "GANModule", phase: Phase) -> list[Any]:
    """All that a term could reach through its pass."""
    networks: list[Any] = [module.generator, module.discriminator]
    if phase.player not in ADVERSARIES:
        networks.append(module.players[phase.player].network)
    loss = [module.loss, *module.discriminator.head_losses.values()] if phase.name in ADVERSARIES else []
    return [*networks, module.mixing, *module.augmentations.values(), *loss, *phase.terms.values()]


def obstacles(
    eager: Eager, phases: Sequence[Phase], callbacks: Sequence[Callback] = ()
) -> dict[str, list[str]]:
    """For each phase, the classes that keep it from being replayed."""
    hooked = list(filter(_hooks_into_backward, [eager.module, *callbacks]))
    found = {
        phase.name: [
            *hooked,
            *(part for part in parts_of(eager.module, phase) if not declares(part, "replayable")),
        ]
        for phase in phases
    }
    if eager.shares_fakes and found.keys() >= set(ADVERSARIES):  # one pass of the generator spans both phases
        found |= dict.fromkeys(ADVERSARIES, found["generator"] + found["discriminator"])
    return {name: sorted({type(part).__name__ for part in parts}) for name, parts in found.items()}


def _hooks_into_backward(owner: object) -> bool:
    """Whether any hook surrounds the backward pass. A replay runs no Python, so would skip it."""
    base = Callback if isinstance(owner, Callback) else LightningModule
    return any(getattr(type(owner), hook, None) is not getattr(base, hook, None) for hook in BACKWARD_HOOKS)


def structure(eager: Eager, phases: Sequence[Phase]) -> object:
    """What a recording freezes, apart from its guards: terms, parameters and the parts' plain settings."""
    module = eager.module
    parts = [module.loss, module.mixing, *module.regularizers.values(), *module.augmentations.values()]
    settings = [
        [value for value in vars(part).values() if isinstance(value, int | float | str | Schedule)]
        for part in parts
        if declares(part, "replayable")
    ]
    parameters = [
        (p.data_ptr(), p.requires_grad) for each in eager.optimizers.values() for p in parameters_of(each)
    ]
    return [(phase.name, *phase.terms) for phase in phases], list(map(id, parts)), settings, parameters
