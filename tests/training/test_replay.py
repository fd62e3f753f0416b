"""Training by the route of CUDA graphs, with recordings on a tape."""

import random
from copy import deepcopy

import pytest
import torch
from lightning import Callback, Trainer

from sgan_lightning import testing
from sgan_lightning.data import open_images
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Augmentation, Schedule, device_scalar, fixed_shapes, value_at
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.testing.tape import Tape, TapeRecorder
from sgan_lightning.training import GANModule
from sgan_plugins.losses import Hinge
from sgan_plugins.regularizers.r1 import R1
from small import QUIET, RECIPES, Probe, fit, networks, tiny

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
STEPS = 40


class Routes(Callback):
    """Which phases, and which of their optimiser steps, were graphs at each step."""

    def __init__(self):
        self.phases, self.updates = [], []

    def on_train_batch_end(self, trainer, module, *_):
        self.phases.append(set(module.step.graphs))
        self.updates.append({name for name, update in module.step.updates.items() if update.holds()})


def falling(start):
    return {"by": "kimg", "values": {0: start, 0.3: start / 3}}


def train_recipe(recipe, micro_batch, taped, settings=()):
    config = preview(*tiny(recipe)).config
    changes = {
        "variant": {"generator_lr": falling(0.002), "discriminator_lr": falling(0.003)},
        "regularizers": {key: {"gamma": falling(0.5)} for key in config["regularizers"] if "r1" in key},
        "augmentations": {
            key: {"p": 0.4, "adjust_kimg": 1}
            for key, each in config["augmentations"].items()
            if each.get("target")
        },
        "train": {"batch": 8},
    }
    # Stages long enough for several replays of each fade.
    changes["variant"] |= {key: 0.056 for key in ("fade_kimg", "stable_kimg") if key in config["variant"]}
    changes["variant"] |= {key: 0.16 for key in ("stage_kimg",) if key in config["variant"]}
    experiment = preview(*tiny(recipe), changes, *settings)
    images = open_images(experiment.data)
    module = build_module(experiment.derive(images.spec, len(images)), images.spec)
    module.micro_batch = micro_batch
    if taped:
        module.acceleration = testing.Taped(cuda_graphs=True)
    trainer = Trainer(
        max_steps=STEPS, logger=False, enable_checkpointing=False, callbacks=[routes := Routes()], **QUIET
    )
    with fixed_shapes():
        trainer.fit(module, ImageDataModule(images, batch=8, endless=True))
    return module, routes


def assert_replays_equal_eager_steps(recipe, micro_batch, *settings):
    eager, _ = train_recipe(recipe, micro_batch, False, settings)
    replayed, routes = train_recipe(recipe, micro_batch, True, settings)
    assert all(phases >= {"generator", "discriminator"} for phases in routes.phases)
    assert set().union(*routes.phases) == {phase.name for phase in replayed.phases}
    if not any(isinstance(beta, Schedule) for beta in (replayed.beta1, replayed.beta2)):
        assert routes.updates[-1] >= {"generator", "discriminator"}
    torch.testing.assert_close(replayed.state_dict(), eager.state_dict(), rtol=0, atol=0)
    assert replayed.read_metrics() == eager.read_metrics()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_replayed_steps_give_the_weights_of_eager_ones(recipe):
    assert_replays_equal_eager_steps(recipe, 4)


@pytest.mark.slow
def test_each_stage_of_aided_is_replayed():
    cnn = "discriminator.cnn={model: test_efficientnet, pretrained: false}"
    assert_replays_equal_eager_steps("aided", 8, cnn, "data.resolution=128", "variant.stage_kimg=0.136")


def test_replayed_phases_share_their_fakes():
    assert_replays_equal_eager_steps("fast", 8)


def pair(regularizers, steps=6, acceleration=None, **options):
    """The same module trained eagerly and on a tape, and the routes of the latter."""
    modules = [eager := GANModule(*networks(), Hinge(), regularizers, **options), deepcopy(eager)]
    modules[1].acceleration = acceleration or testing.Taped()
    for module in modules:
        torch.manual_seed(1)
        random.seed(1)
        fit(module, steps, callbacks=[routes := Routes()])
    torch.testing.assert_close(modules[1].state_dict(), eager.state_dict(), rtol=0, atol=0)
    return routes


def draws_on_the_host(self, batch):
    return random.random() * self.scale * batch.fakes.square().mean()


def test_a_plugin_that_does_not_declare_runs_eagerly_and_trains_as_before(capsys):
    routes = pair({"host": Probe("generator", draws_on_the_host, interval=2), "r1": R1(gamma=1)})
    assert routes.phases[-1] == {"generator", "discriminator", "r1"}
    assert capsys.readouterr().err.count("run without graphs, since Probe cannot be replayed: host.") == 1


def test_phases_that_share_fakes_are_replayed_together_or_not_at_all():
    terms = {"host": Probe("generator", draws_on_the_host), "r1": R1(gamma=1)}
    assert pair(terms, first="discriminator", share_fakes=True).phases[-1] == {"r1"}


def test_a_term_that_becomes_active_is_captured_then():
    routes = pair({"r1": R1(gamma=Schedule("kimg", {0: 0, 0.012: 1}, "step"), interval=2)})
    assert ["r1" in phases for phases in routes.phases] == [False] * 3 + [True] * 3


def test_a_setting_that_a_callback_changes_is_not_frozen():
    class Changing(GANModule):
        def on_train_batch_start(self, batch, index):
            self.regularizers["r1"].gamma = 1 + index // 2
            self.trainer.optimizers[0].param_groups[0]["lr"] = 0.01 / (1 + index)

    modules = [eager := Changing(*networks(), Hinge(), {"r1": R1(gamma=1, interval=1)}), deepcopy(eager)]
    modules[1].acceleration = testing.Taped()
    for module in modules:
        torch.manual_seed(1)
        fit(module, 6)
    torch.testing.assert_close(modules[1].state_dict(), eager.state_dict(), rtol=0, atol=0)


def test_terms_that_change_on_every_step_end_the_capturing(capsys):
    class Flickering(R1):
        replayable = True

        def active(self, clock):
            return clock.steps % 2 == 0

    assert pair({"r1": Flickering(gamma=1, interval=1)}, steps=12).phases[-1] == set()
    assert capsys.readouterr().err.count("change too often") == 1


def test_a_callback_that_hooks_into_backward_keeps_its_calls():
    class Counting(Callback):
        calls = 0

        def on_after_backward(self, trainer, module):
            self.calls += 1

    module = GANModule(*networks(), Hinge())
    module.acceleration = testing.Taped()
    fit(module, 3, callbacks=[counting := Counting()])
    assert counting.calls == 6


def break_the_capture(monkeypatch):
    def record(self, function):
        function()
        raise RuntimeError("operation not permitted when stream is capturing\nand much more")

    monkeypatch.setattr(TapeRecorder, "record", record)


def break_the_replay(monkeypatch):
    monkeypatch.setattr(Tape, "replay", lambda self: None)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(break_the_capture, "stream is capturing."), (break_the_replay, "is off by")],
)
def test_a_failed_capture_costs_one_line_or_is_an_error_if_demanded(monkeypatch, capsys, damage, cause):
    damage(monkeypatch)
    assert pair({"r1": R1(gamma=1, interval=2)}).phases[-1] == set()
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "cuda_graphs" in line]
    assert cause in line
    with pytest.raises(UserError, match=cause):
        pair({}, acceleration=testing.Taped(cuda_graphs=True))


class Declared(Probe):
    replayable = True


@pytest.mark.parametrize(
    "factor",
    [
        lambda batch: random.random(),
        lambda batch: torch.rand([]).item(),
        lambda batch: torch.rand([]),
        lambda batch: torch.rand(4).to(batch.reals).mean(),
        lambda batch: 2 if batch.fakes.mean() > 0 else 1,
        lambda batch: 1 + batch.clock.kimg,
        lambda batch: batch.reals[batch.reals > 0].mean(),
    ],
    ids=["python", "item", "host-scalar", "host-tensor", "branch", "clock", "mask"],
)
def test_a_false_declaration_fails_the_contract_check(factor):
    def penalty(self, batch):
        return factor(batch) * batch.fakes.square().mean()

    with pytest.raises(AssertionError, match=r"not replayable|other results"):
        testing.check_regularizer(Declared("generator", penalty))


def test_the_check_tries_a_scheduled_setting_on_a_schedule():
    class Noise(Augmentation):
        replayable = True

        def __init__(self, *, sigma: float | Schedule = 0.5):
            super().__init__()
            self.sigma = sigma

        def forward(self, images, clock):
            return images + self.strength(images, clock) * torch.randn_like(images)

        def strength(self, images, clock):
            return device_scalar(self.sigma, clock, images)

    class Frozen(Noise):
        replayable = True

        def strength(self, images, clock):
            return value_at(self.sigma, clock)

    testing.check_augmentation(Noise())
    with pytest.raises(AssertionError, match="Frozen is not replayable"):
        testing.check_augmentation(Frozen())


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_phase_is_a_cuda_graph(recipe):
    experiment = preview(*tiny(recipe), "train.batch=8", "trainer.cuda_graphs=true")
    images = open_images(experiment.data)
    module = build_module(experiment.derive(images.spec, len(images)), images.spec)
    module.micro_batch = 4
    options = QUIET | {"accelerator": "cuda", "devices": 1, "callbacks": [routes := Routes()]}
    Trainer(max_steps=12, logger=False, enable_checkpointing=False, **options).fit(
        module, ImageDataModule(images, batch=8, endless=True)
    )
    assert set().union(*routes.phases) == {phase.name for phase in module.phases}
    assert module.read_metrics()["non_finite_steps"] == 0
