"""The contracts of losses, regularisers, optimisers and augmentations."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from io import BytesIO
from typing import Any

import torch
from torch import Tensor, nn

from sgan_lightning.interfaces import (
    Augmentation,
    Clock,
    Discriminator,
    Generator,
    ImageSpec,
    Loss,
    Optimizer,
    Pass,
    Regularizer,
)
from sgan_lightning.testing.probes import (
    BATCH,
    assert_gradient,
    assert_tensor,
    assert_twice_differentiable,
    buffers_kept,
    seeded,
    some_images,
    some_labels,
    state_of,
)
from sgan_lightning.testing.replay import check_replay, toy_module
from sgan_lightning.testing.toys import SPEC
from sgan_lightning.training import Batch
from sgan_lightning.training.defaults import derive_defaults
from sgan_lightning.training.passes import TrainingPass
from sgan_lightning.training.players import PlayerState

FORGETFUL = "Restored from its state_dict, it gives other results. Keep running state in buffers."


@seeded()
def check_loss(loss: Loss) -> None:
    """Check that each player's term helps that player, and that the overfitting statistic is in range."""
    assert isinstance(loss, Loss), "A loss must be a child of `Loss`."
    high, low = ((torch.rand(BATCH, 3) / 4 + centre).requires_grad_() for centre in (0.5, -0.75))

    term = loss.discriminator(low, high)
    assert term.isfinite().all(), "The discriminator's term must be finite."
    real, fake = torch.autograd.grad(term.mean(), [low, high], materialize_grads=True)
    assert real.sum() < 0 < fake.sum(), "The discriminator's term must raise real logits and lower fake ones."

    try:
        term = loss.generator(high if loss.relativistic else None, low)
    except (TypeError, AttributeError) as error:
        raise AssertionError(
            f"If the generator's term needs the reals, set `relativistic`: {error}"
        ) from error
    assert term.isfinite().all(), "The generator's term must be finite."
    assert torch.autograd.grad(term.mean(), low)[0].sum() < 0, "The generator's term must raise fake logits."

    mixed = torch.cat([high, -high])
    recognised, confused = loss.overfitting(high, low), loss.overfitting(mixed, mixed.flip(0))
    if recognised is not None and confused is not None:
        assert_tensor(recognised, (), "The overfitting statistic")
        assert -1 <= confused < recognised <= 1, "Overfitting must rise towards 1 as reals are recognised."
    check_replay(loss)


def make_pass(
    regularizer: Regularizer,
    generator: Generator | None = None,
    discriminator: Discriminator | None = None,
    *,
    reals: Tensor | None = None,
    augmentations: Mapping[str, Augmentation] | None = None,
    clock: Clock | None = None,
    extras: dict[str, Tensor] | None = None,
    player: nn.Module | None = None,
) -> Pass:
    """Make the pass that training would give this regulariser. What is left out is a toy, or random."""
    module = toy_module(regularizer, generator, discriminator, *(augmentations or {}).values(), player=player)
    spec = module.generator.spec
    reals = some_images(spec) if reals is None else reals
    module.clock = clock or Clock(batch=len(reals), resolution=spec.resolution)
    derive_defaults(type(module), [regularizer], spec, module.clock.batch or len(reals), reals.device)
    phase = next(phase for phase in module.phases if regularizer in phase.terms.values())
    labels = some_labels(spec, len(reals)).to(reals)
    return TrainingPass(module.parts, phase, Batch(reals, labels, extras or {}))


@seeded()
def check_regularizer(
    regularizer: Regularizer,
    generator: Generator | None = None,
    discriminator: Discriminator | None = None,
    *,
    clock: Clock | None = None,
    extras: dict[str, Tensor] | None = None,
    player: nn.Module | None = None,
) -> None:
    """Check that it trains its player and resumes. Give networks or a later clock if it needs them.

    If it trains a player that a variant adds, `player` is that player's network.
    """
    assert isinstance(regularizer, Regularizer), "A regulariser must be a child of `Regularizer`."
    assert isinstance(getattr(regularizer, "player", None), str), "It must name its `player`."
    assert isinstance(regularizer.interval, int) and regularizer.interval > 0, "`interval` must be 1 or more."
    batch = make_pass(regularizer, generator, discriminator, clock=clock, extras=extras, player=player)
    assert regularizer.active(batch.clock), "It is not active, so cannot be checked. Give a later clock."
    twin, networks = deepcopy(regularizer), (batch.generator.eval(), batch.discriminator.eval())
    learner = batch.network(regularizer.player).eval()
    everything = nn.ModuleList([regularizer, learner, *networks])
    everything.zero_grad()

    with buffers_kept(regularizer):
        try:
            penalty = regularizer(batch)
        except RuntimeError as error:
            advice = "If it differentiates by the reals or the fakes, name them in `input_gradients`."
            raise AssertionError(f"It failed: {error}. {advice}") from error
    assert_tensor(penalty, (), "The penalty")
    assert all(each.grad is None for each in everything.parameters()), "It must not call `backward`."
    learners = [*learner.parameters(), *regularizer.parameters()]
    assert_gradient(penalty, learners, f"its player, the {regularizer.player}")

    twin.load_state_dict(state_of(regularizer))
    given: dict[str, Any] = {"clock": clock, "extras": extras, "player": player}
    again = seeded(1)(lambda term: term(make_pass(term, *deepcopy(networks), **deepcopy(given))))
    assert torch.equal(again(twin), again(regularizer)), FORGETFUL
    check_replay(regularizer, *networks, **given)


@seeded()
def check_optimizer(optimizer: Optimizer) -> None:
    """Check that it descends at the given rate, skips parameters without a gradient, and resumes exactly."""
    assert isinstance(optimizer, Optimizer), "An optimiser must be a child of `Optimizer`."
    layer, images = torch.nn.Conv2d(4, 4, 3), torch.randn(BATCH, 4, 8, 8)
    layer.idle = torch.nn.Parameter(torch.ones(3))
    player = PlayerState(layer, optimizer)
    built = player.build([])

    def loss_after_a_step(player: PlayerState, lr: float) -> float:
        assert player.built is not None
        player.tune(lr, (0.5, 0.99))
        player.built.zero_grad()
        player.network(images).square().mean().backward()
        player.built.step()
        return player.network(images).square().mean().item()

    before = loss_after_a_step(player, 1e-20)
    assert loss_after_a_step(player, 1e-20) == before, "It must take its rate from `tune`."
    assert loss_after_a_step(player, 1e-3) < before, "A small step must lower the loss."
    assert layer.idle.eq(1).all(), "It must leave parameters that have no gradient as they are."

    torch.save(built.state_dict(), file := BytesIO())
    resumed = PlayerState(deepcopy(layer), optimizer)
    resumed.build([]).load_state_dict(torch.load(BytesIO(file.getvalue()), weights_only=True))
    go_on = seeded(1)(lambda each: [loss_after_a_step(each, 1e-2) for _ in range(3)])
    assert go_on(resumed) == go_on(player), (
        "Resumed from its state_dict, it takes other steps. Keep what changes in `state`, or in the "
        "parameter groups under keys that no constructor names."
    )


@seeded()
def check_augmentation(augmentation: Augmentation, spec: ImageSpec = SPEC) -> None:
    """Check that it is twice differentiable and resumes. Give the `spec` that it was built for, if any."""
    assert isinstance(augmentation, Augmentation), "An augmentation must be a child of `Augmentation`."
    twin, clock = deepcopy(augmentation.train()), Clock(batch=1000, resolution=spec.resolution)
    images = some_images(spec, 4 * BATCH)
    with buffers_kept(augmentation):
        for step in range(8):
            augmentation(images[:BATCH].clone(), clock)
            augmentation.observe(torch.ones([]))
            augmentation.update(replace(clock, steps=step))
    report = augmentation.report(clock)
    assert all(isinstance(value, int | float) for value in report.values()), "`report` must give numbers."
    twin.load_state_dict(state_of(augmentation))
    draw = seeded(1)(lambda part: part(images.clone(), clock))
    assert twin.report(clock) == report and torch.equal(draw(twin), draw(augmentation)), (
        f"{FORGETFUL} Draw from torch's global generator."
    )

    check_replay(augmentation, spec=spec)
    augmentation.hold(0.8)
    check_replay(augmentation, spec=spec)
    for resolution in (spec.resolution, spec.resolution // 2):  # networks that grow start smaller
        images = some_images(spec, 4 * BATCH, resolution).requires_grad_()
        given = images.clone()
        augmented = augmentation(given, replace(clock, resolution=resolution))
        assert torch.equal(given, images), "It must not change the images in place: other terms share them."
        assert_tensor(augmented, images.shape, "The augmented batch")
        assert_twice_differentiable(augmented, images, "the augmentation")
