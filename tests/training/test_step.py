import os
from collections import Counter
from copy import deepcopy
from unittest import mock

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import TensorDataset

from sgan_lightning import load
from sgan_lightning.config import schema
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Loss, Schedule, Scheduled, Stage
from sgan_lightning.training import Batch, GANModule, Growth, StyleMixing
from sgan_lightning.training.growth import fit_to_stage
from sgan_lightning.training.phases import due
from sgan_lightning.training.step import Step
from sgan_plugins.augmentations.ada import ADA
from sgan_plugins.losses import Hinge, NonSaturating, Wasserstein
from sgan_plugins.regularizers.path_length import PathLength
from sgan_plugins.regularizers.r1 import R1
from sgan_plugins.variants.stylegan2 import StyleGAN2ADA
from small import QUIET, Probe, fit, networks

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def count_passes(module):
    calls = Counter()
    module.generator.mapping.register_forward_hook(lambda *_: calls.update(["G"]))
    module.discriminator.register_forward_hook(lambda *_: calls.update(["D"]))
    return calls


def test_phases_follow_from_the_parts():
    module = GANModule(
        *networks(), Hinge(), {"r1": R1(), "path_length": PathLength()}, discriminator_repeats=2
    )

    def names(step):
        return [phase.name for phase in due(module.phases, Clock(steps=step))]

    assert names(0) == ["generator", "path_length", "discriminator", "discriminator", "r1"]
    assert names(4) == names(0)[:-1]
    assert names(5) == ["generator", "discriminator", "discriminator"]


@pytest.mark.parametrize(
    ("regularizers", "settings", "expected"),
    [
        ({}, {}, {"G": 2, "D": 2}),
        ({"r1": R1(interval=1)}, {}, {"G": 2, "D": 3}),
        ({"r1": R1(interval=16)}, {}, {"G": 2, "D": 3}),
        ({"r1": R1(gamma=0)}, {}, {"G": 2, "D": 2}),
        ({"r1": R1(interval=16)}, {"first": "discriminator", "share_fakes": True}, {"G": 1, "D": 3}),
    ],
)
def test_no_forward_pass_is_wasted(regularizers, settings, expected):
    module = GANModule(*networks(), Hinge(), regularizers, **settings)
    calls, before = count_passes(module), module.generator.mapping.fc0.weight.clone()
    fit(module, 1)
    assert calls == expected
    assert not torch.equal(module.generator.mapping.fc0.weight, before)


def test_lazy_regularisers_correct_adam_and_are_weighted_by_their_interval():
    probe = Probe("discriminator", lambda self, batch: 3 * self.scale, interval=16)
    module = GANModule(*networks(), Hinge(), {"probe": probe}, generator_lr=0.1, discriminator_lr=0.1)
    generator, discriminator = (optimizer.param_groups[0] for optimizer in fit(module, 1).optimizers)
    assert (generator["lr"], generator["betas"]) == (0.1, (0, 0.99))
    assert (discriminator["lr"], discriminator["betas"][1]) == pytest.approx(
        (0.1 * 16 / 17, 0.99 ** (16 / 17))
    )
    assert (probe.scale.grad, probe.scale.item()) == pytest.approx((48, 1 - 0.1 * 16 / 17))


def test_a_step_equals_one_written_by_hand():
    def by_hand(G, D, reals):
        adams = [torch.optim.Adam(net.parameters(), 0.002, (0.0, 0.99)) for net in (G, D)]
        labels, loss = torch.zeros(4, 0), NonSaturating()
        loss.generator(None, D(G(torch.randn(4, 8), labels), labels).score).mean().backward()
        adams[0].step()
        adams[1].zero_grad()
        fakes = G(torch.randn(4, 8), labels).detach()
        loss.discriminator(D(reals, labels).score, D(fakes, labels).score).mean().backward()
        adams[1].step()

    class Seeded(GANModule):
        def on_train_batch_start(self, *_):
            torch.manual_seed(1)

    reals = torch.randn(4, 1, 8, 8)
    torch.manual_seed(0)
    module = Seeded(*networks(), NonSaturating())
    fit(module, 1, reals)
    torch.manual_seed(0)
    G, D = networks()
    torch.manual_seed(1)
    by_hand(G, D, reals)
    for ours, theirs in ((module.generator, G), (module.discriminator, D)):
        torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))


@pytest.mark.parametrize("micro_batch", [4, 8, 13, None])
def test_micro_batches_are_averaged(micro_batch):
    probe = Probe("discriminator", lambda self, batch: self.scale * batch.reals.mean())
    module, reals = GANModule(*networks(), Hinge(), {"probe": probe}), torch.randn(16, 1, 8, 8)
    module.micro_batch, calls = micro_batch, count_passes(module)
    fit(module, 1, reals, batch=16)
    assert probe.scale.grad.item() == pytest.approx(reals.mean().item(), abs=1e-6)
    assert calls["G"] == {4: 8, 8: 4, 13: 4, None: 2}[micro_batch]


def test_the_average_has_its_half_life():
    module = GANModule(*networks(), Hinge(), ema_half_life_kimg=0.004, ema_rampup=None)
    before = module.generator.mapping.fc0.weight.clone()
    fit(module, 1)
    torch.testing.assert_close(
        module.average.mapping.fc0.weight, (before + module.generator.mapping.fc0.weight) / 2
    )
    assert torch.equal(module.average.mapping.w_avg, module.generator.mapping.w_avg)
    ramped = GANModule(*networks(), Hinge(), ema_half_life_kimg=10)
    assert [ramped.average_decay(Clock(images, batch=5)) for images in (0, 100)] == [0, 0.5]


def poisoned(steps):
    def penalty(self, batch):
        value = batch.real_judgement.score.mean() * (torch.nan if batch.clock.steps in steps else 0)
        self.running.add_(value.detach() + 1)
        return value

    return GANModule(*networks(), Hinge(), {"poison": Probe("discriminator", penalty)})


def test_a_non_finite_step_is_skipped_and_counted():
    module = poisoned({1, 3})
    trainer = fit(module, 6)
    metrics = module.read_metrics()
    assert (metrics["non_finite_steps"], metrics["loss/poison"]) == (2, 0)
    assert all(value.isfinite().all() for value in module.state_dict().values())
    assert module.regularizers["poison"].running == 4
    assert next(iter(trainer.optimizers[1].state.values()))["step"] == 4


def test_several_non_finite_steps_in_a_row_name_the_term():
    with pytest.raises(UserError, match="loss/poison was not finite 5 times in a row"):
        fit(poisoned(range(2, 99)), 40)


def test_mixing_cuts_the_batch_once_between_two_latents():
    G, _ = networks(size=32)
    z, labels = torch.randn(2, 8), torch.zeros(2, 0)
    kept = [(StyleMixing(0.9)(G, z, labels) == G.map(z, labels)[:, None]).all(2) for _ in range(300)]
    cuts = Counter(int(rows[0].sum()) for rows in kept)
    assert all((rows == (torch.arange(G.num_ws) < rows[0].sum())).all() for rows in kept)
    assert set(cuts) == set(range(1, G.num_ws + 1))
    assert 15 < cuts[G.num_ws] < 45


def test_growth_fades_then_holds():
    growth = Growth([4, 8, 16], Schedule("resolution", {4: 1, 8: 3}), fade_kimg=2)
    stages = [growth.stage_at(kimg * 1000) for kimg in (0, 1, 2, 4, 7, 99)]
    assert [(stage.resolution, stage.alpha) for stage in stages] == [
        (4, 1),
        (8, 0),
        (8, 0.5),
        (8, 1),
        (16, 0.5),
        (16, 1),
    ]
    reals, spec = torch.randn(1, 1, 8, 8), networks()[0].spec
    assert torch.equal(
        fit_to_stage(reals, spec, Stage(8, 0))[..., ::2, ::2], fit_to_stage(reals, spec, Stage(4))
    )


@pytest.mark.parametrize("loss", [NonSaturating(), Hinge(), Wasserstein()])
def test_the_overfitting_statistic_spans_zero_to_one(loss):
    logits = torch.tensor([[-1.0], [1.0]])
    assert (loss.overfitting(logits, logits), loss.overfitting(logits + 5, logits - 5)) == (0, 1)


def test_ada_cannot_steer_by_a_loss_without_a_statistic():
    class Bare(Loss):
        generator, discriminator = Hinge.generator, Hinge.discriminator

    G, D = networks()
    GANModule(G, D, Bare(), {}, {"ada": ADA(G.spec, target=None, p=0.2)})
    with pytest.raises(UserError, match="fixed p"):
        GANModule(G, D, Bare(), {}, {"ada": ADA(G.spec)})


def test_a_variant_built_by_hand_trains_logs_and_saves_in_a_users_trainer(tmp_path):
    data = ImageDataModule("sample", batch=4, resolution=8, max_images=22, conditional=True)
    G, D = networks(classes=data.spec.classes)
    module = StyleGAN2ADA(G, D, NonSaturating(), {"r1": R1(gamma=0.1)}, {"ada": ADA(data.spec)})
    trainer = Trainer(max_epochs=2, logger=CSVLogger(tmp_path), log_every_n_steps=2, **QUIET)
    trainer.fit(module, data)
    assert trainer.global_step == module.clock.steps == 11
    assert "loss/generator" in next(tmp_path.rglob("metrics.csv")).read_text()
    model = load(trainer.checkpoint_callback.best_model_path, "cpu")
    torch.testing.assert_close(model.generator.state_dict(), module.average.state_dict())


def test_a_plain_loader_may_give_bytes_and_class_indices():
    seen = []
    probe = Probe("generator", lambda self, batch: seen.append((batch.reals, batch.labels)) or self.scale)
    module = GANModule(*networks(classes=("a", "b")), Hinge(), {"probe": probe})
    fit(module, 1, TensorDataset(torch.zeros(4, 1, 8, 8, dtype=torch.uint8), torch.tensor([0, 1, 1, 0])))
    assert (seen[0][0] == -1).all()
    assert seen[0][1].tolist() == [[1, 0], [0, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"precision": "bf16-mixed"}, "32-true"),
        ({"strategy": "ddp", "devices": 1}, "GANStrategy"),
        ({"accumulate_grad_batches": 2}, "accumulation"),
        ({"gradient_clip_val": 1}, "clipping"),
        ({"batch": 6}, "groups of 4"),
    ],
)
def test_trainer_settings_that_would_be_wrong_are_refused(options, reason):
    # DDP's launcher sets LOCAL_RANK in this process, and later tests would seem to have been launched.
    with mock.patch.dict(os.environ), pytest.raises(Exception, match=reason):
        fit(GANModule(*networks(), Hinge()), 1, **options)
    assert not torch.distributed.is_initialized()


def test_the_plain_step_alone_trains_as_the_module_does():
    torch.manual_seed(0)
    module, reals = GANModule(*networks(), Hinge(), {"r1": R1(gamma=1)}), torch.rand(4, 1, 8, 8) * 2 - 1
    plain = deepcopy(module)
    torch.manual_seed(1)
    fit(module, 1, reals)

    optimizers = dict(zip(plain.players, plain.configure_optimizers(), strict=True))
    for name, ratio in (("generator", 1), ("discriminator", 16 / 17)):
        plain.players[name].tune(0.002 * ratio, (0.0, 0.99**ratio))
    torch.manual_seed(1)
    results = Step(plain.parts, optimizers).run(plain.parts, [Batch(reals, torch.zeros(4, 0))], 0)
    assert [result.name for result in results] == ["generator", "discriminator", "r1"]
    torch.testing.assert_close(plain.state_dict(), module.state_dict(), rtol=0, atol=0)


def test_a_variant_changes_a_default_by_declaring_it():
    class Slow(GANModule):
        generator_lr: Scheduled = 0.5
        ema_half_life_kimg: Scheduled = 3

    assert (
        schema.complete(Slow, {}, "variant", []).items()
        >= {"generator_lr": 0.5, "ema_half_life_kimg": 3}.items()
    )
    assert [Slow(*networks(), Hinge(), **given).generator_lr for given in ({}, {"generator_lr": 0.002})] == [
        0.5,
        0.002,
    ]
    with pytest.raises(TypeError, match="no setting 'generator_rate'"):
        Slow(*networks(), Hinge(), generator_rate=1)


def test_a_term_from_the_config_takes_the_place_of_the_variants():
    module = GANModule(*networks(), Hinge(), {"r1": (given := R1(gamma=1))})
    assert module.add_term("r1", R1(gamma=2)) is given
    module.add_term("path_length", PathLength())
    assert [phase.name for phase in module.phases] == ["generator", "path_length", "discriminator", "r1"]
