"""The contract of a part that declares itself replayable."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.graphs import HostWorkError, RefuseHostWork
from sgan_lightning.interfaces import (
    Augmentation,
    Clock,
    Discriminator,
    Generator,
    ImageSpec,
    Loss,
    Regularizer,
    Schedule,
    Stage,
    declares,
)
from sgan_lightning.nn import MismatchError
from sgan_lightning.testing.probes import BATCH, seeded, some_images, some_labels
from sgan_lightning.testing.tape import TapeRecorder
from sgan_lightning.testing.toys import SPEC, ToyDiscriminator, ToyGenerator
from sgan_lightning.training import Batch, GANModule
from sgan_lightning.training.phases import Phase, active
from sgan_lightning.training.speed.dry_runs import compare, outcomes
from sgan_lightning.training.speed.replay import ReplayedStep

REPLAYS = 6
ADVICE = (
    "Draw on the input's device, keep shapes fixed, and take what changes between steps from `device_scalar` "
    "or `guarded`; or remove `replayable`."
)


def toy_module(
    *parts: nn.Module | None, spec: ImageSpec = SPEC, player: nn.Module | None = None
) -> GANModule:
    """Build a module of these parts, with toys for the rest. `player` is the network of a third player."""

    def given(kind: type) -> list[Any]:
        return [part for part in parts if isinstance(part, kind)]

    spec = next((network.spec for network in given(Generator) + given(Discriminator)), spec)
    (generator, *_), (discriminator, *_), (loss, *_) = (
        given(Generator) or [ToyGenerator(spec)],
        given(Discriminator) or [ToyDiscriminator(spec)],
        given(Loss) or [registry.load("losses", "wasserstein")()],
    )
    terms = {f"term{index}": term for index, term in enumerate(given(Regularizer))}
    if discriminator.classifies:
        terms["classes"] = registry.load("regularizers", "labels")()
    augmentations = {f"augmentation{index}": each for index, each in enumerate(given(Augmentation))}
    module = GANModule(generator, discriminator, loss, terms, augmentations)
    for name in {term.player for term in terms.values()} - module.players.keys():
        assert player is not None, f"Its player is '{name}', so give that player's network as `player`."
        module.add_player(name, player)
    return module.train()


@seeded()
def check_replay(
    part: nn.Module,
    *others: nn.Module | None,
    spec: ImageSpec = SPEC,
    clock: Clock | None = None,
    extras: dict[str, Tensor] | None = None,
    player: nn.Module | None = None,
) -> None:
    """Check that a `replayable` part's replays follow eager passes as draws, clocks and fades change."""
    if not declares(part, "replayable"):
        return
    part, player, *copies = deepcopy([part, player, *others])  # type: ignore[assignment]
    _put_on_schedules(part, clock or Clock())
    module = toy_module(part, *copies, spec=spec, player=player)
    spec, group = module.generator.spec, module.discriminator.group_size
    count = max(BATCH // group, 1) * group
    module.clock = replace(clock or Clock(resolution=spec.resolution), batch=count)
    batch = Batch(some_images(spec, count), some_labels(spec, count), extras or {})
    try:
        _compare_replays(module, batch)
        if all(declares(other, "replayable") for other in (*others, player) if other is not None):
            _run_off_the_host(module, batch)
    except (HostWorkError, MismatchError) as error:
        raise AssertionError(f"{type(part).__name__} is not replayable: {error}. {ADVICE}") from error


def _put_on_schedules(part: nn.Module, clock: Clock) -> None:
    """Turn constant settings into schedules, or a value that a replay froze would go unnoticed."""
    cls: type = type(part)
    for name, parameter in schema.parameters(cls).items():
        value = getattr(part, name, None)
        if "Schedule" in repr(parameter.annotation) and type(value) in (int, float) and value:
            setattr(part, name, Schedule("kimg", {clock.kimg: value, clock.kimg + REPLAYS: value / 4}))


def _step_of(module: GANModule) -> tuple[ReplayedStep, list[Phase]]:
    step = ReplayedStep(module.parts, dict(zip(module.players, module.configure_optimizers(), strict=True)))
    return step, step.with_learners(active(module.phases, module.clock))


def _compare_replays(module: GANModule, batch: Batch) -> None:
    replayed, phases = _step_of(module)
    for step in range(REPLAYS):
        replayed.parts = module.parts
        for network in module.parts.growable:
            network.stage = Stage(network.spec.resolution, (step + 1) / REPLAYS, step)
        if not (replayed.graphs and replayed.graphs_hold()):
            replayed.capture(phases, batch, TapeRecorder(batch.images.device))
        batch = replace(batch, images=some_images(module.generator.spec, len(batch)))
        compare(
            outcomes(replayed, phases, batch, step), outcomes(replayed.plain(), phases, batch, step), 1e-4
        )
        for augmentation in module.augmentations.values():
            augmentation.observe(torch.ones([]))
            augmentation.update(replace(module.clock, batch=20_000))
        module.clock = replace(module.clock, images=module.clock.images + 1000, steps=module.clock.steps + 1)


def _run_off_the_host(module: GANModule, batch: Batch) -> None:
    """Run on the meta device, which unlike a CPU reveals reads and copies from the host."""
    meta = torch.device("meta")
    step, phases = _step_of(module.to(meta))
    batch = batch.map(lambda tensor: tensor.to(meta))
    for first in (True, False):  # the first pass may copy its tables to the device
        with RefuseHostWork(meta, allow_copies=first):
            for phase in phases:
                step.accumulate(phase, batch)
