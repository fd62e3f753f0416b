"""The module in a user's own Trainer."""

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from sgan_lightning import registry
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Schedule
from sgan_lightning.training import GANModule
from sgan_plugins.augmentations.ada import ADA
from sgan_plugins.losses import Hinge, NonSaturating
from sgan_plugins.optimizers import AdamW, RMSprop
from sgan_plugins.regularizers.r1 import R1
from sgan_plugins.variants.stylegan2 import StyleGAN2ADA
from small import Probe, fit, networks

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def falling_then_rising(self, batch):
    return abs(batch.clock.steps - 3) + 0 * self.scale


def test_monitored_callbacks_see_each_step_whatever_the_logging_interval(tmp_path):
    module = GANModule(*networks(), Hinge(), {"probe": Probe("generator", falling_then_rising)})
    best = ModelCheckpoint(tmp_path, "{step}", monitor="loss/probe", every_n_train_steps=1)
    callbacks = [best, EarlyStopping("loss/probe", patience=2)]
    trainer = fit(module, 50, torch.rand(4, 1, 8, 8) * 2 - 1, callbacks=callbacks, enable_checkpointing=True)
    assert (best.best_model_path, best.best_model_score) == (str(tmp_path / "step=4.ckpt"), 0)
    assert trainer.global_step == 6


def test_the_rate_that_a_monitor_shows_is_the_one_that_is_used(tmp_path):
    module = GANModule(*networks(), Hinge(), generator_lr=Schedule("kimg", {0: 0.4, 0.008: 0.2}))
    monitor = LearningRateMonitor("step")
    trainer = fit(module, 3, callbacks=[monitor], logger=CSVLogger(tmp_path), log_every_n_steps=1)
    assert monitor.lrs == {"lr-Adam": pytest.approx([0.4, 0.3, 0.2]), "lr-Adam-1": [0.002] * 3}
    assert {"lr/generator", "grad_norm/discriminator", "loss/generator"} <= trainer.callback_metrics.keys()


def test_hooks_run_for_each_pass_and_a_change_to_the_gradients_counts():
    calls = []

    class Hooks(Callback):
        def on_before_backward(self, trainer, module, loss):
            calls.append("before")

        def on_after_backward(self, trainer, module):
            calls.append("after")

        def on_before_optimizer_step(self, trainer, module, optimizer):
            calls.append(trainer.optimizers.index(optimizer))
            optimizer.zero_grad(set_to_none=False)

    module = GANModule(*networks(), Hinge())
    before = [parameter.clone() for parameter in module.parameters()]
    fit(module, 1, callbacks=[Hooks()])
    assert calls == ["before", "after", 0, "before", "after", 1]
    torch.testing.assert_close(list(module.parameters()), before, rtol=0, atol=0)


def nan_at_step_one(self, batch):
    return batch.fakes.mean() * (torch.nan if batch.clock.steps == 1 else 0)


@pytest.mark.parametrize("name", registry.names("optimizers"))
def test_every_optimiser_skips_a_non_finite_step(name):
    module = GANModule(*networks(), Hinge(), {"nan": Probe("generator", nan_at_step_one)})
    module.players["generator"].optimizer = registry.load("optimizers", name)()
    weights = []

    class Watch(Callback):
        def on_train_batch_end(self, *_):
            weights.append(module.generator.mapping.fc0.weight.clone())

    fit(module, 3, callbacks=[Watch()])
    assert torch.equal(weights[0], weights[1]) and not torch.equal(weights[1], weights[2])
    assert weights[2].isfinite().all() and module.read_metrics()["non_finite_steps"] == 1


def test_a_variants_own_optimisers_keep_their_rates_and_skip_too():
    class Own(GANModule):
        def configure_optimizers(self):
            return [
                torch.optim.RMSprop(net.parameters(), 0.0123) for net in (self.generator, self.discriminator)
            ]

    module = Own(*networks(), Hinge(), {"nan": Probe("generator", nan_at_step_one)})
    assert [each.param_groups[0]["lr"] for each in fit(module, 3).optimizers] == [0.0123] * 2
    assert all(parameter.isfinite().all() for parameter in module.parameters())


def saved(module, path):
    fit(module, 2).save_checkpoint(path)
    return path


def test_a_checkpoint_needs_no_other_argument(tmp_path):
    G, D = networks()
    gamma = Schedule("kimg", {0: 1, 5: 2})
    module = StyleGAN2ADA(
        G, D, NonSaturating(), {"own": R1(gamma=gamma)}, {"ada": ADA(G.spec, p=0.25)}, mixing=0.3
    )
    module.players["generator"].optimizer = AdamW(weight_decay=0.5)
    path = saved(module, tmp_path / "a.ckpt")
    for cls in (StyleGAN2ADA, GANModule):
        loaded = cls.load_from_checkpoint(path)
        torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
        assert (type(loaded), loaded.clock, loaded.mixing) == (StyleGAN2ADA, module.clock, module.mixing)
        assert loaded.regularizers["own"].gamma == gamma
        assert loaded.players["generator"].optimizer.weight_decay == 0.5
    assert StyleGAN2ADA.load_from_checkpoint(path, mixing=0).mixing.probability == 0


def test_a_part_that_is_no_plugin_must_be_given(tmp_path):
    terms = {"probe": Probe("generator", falling_then_rising)}
    path = saved(GANModule(*networks(), Hinge(), terms), tmp_path / "a.ckpt")
    with pytest.raises(UserError, match=r"load_from_checkpoint\(path, regularizers="):
        GANModule.load_from_checkpoint(path)
    assert GANModule.load_from_checkpoint(path, regularizers=terms).clock.steps == 2


def test_released_checkpoints_load_too(request):
    runs = sorted(request.config.rootpath.glob("tests/released/v1/*/checkpoints/*.ckpt"))
    assert len(runs) > 5
    for path in runs:
        assert GANModule.load_from_checkpoint(path).clock.kimg == float(path.stem.removeprefix("kimg-"))


@pytest.mark.parametrize(("optimizer", "steps"), [(AdamW(weight_decay=0.25), 3), (RMSprop(), 1)])
def test_resuming_takes_new_settings_and_restarts_another_kind_of_optimiser(tmp_path, optimizer, steps):
    first, second = GANModule(*networks(), Hinge()), GANModule(*networks(), Hinge())
    first.players["generator"].optimizer, second.players["generator"].optimizer = AdamW(), optimizer
    path = saved(first, tmp_path / "a.ckpt")
    built = fit(second, 3, ckpt_path=path).optimizers[0]
    assert built.param_groups[0]["weight_decay"] == getattr(optimizer, "weight_decay", 0)
    assert built.state[second.generator.mapping.fc0.weight]["step"] == steps


def test_a_dict_batch_gives_images_labels_and_extras():
    seen = []
    probe = Probe("generator", lambda self, batch: seen.append(batch) or self.scale)
    module = GANModule(*networks(classes=("a", "b")), Hinge(), {"probe": probe})
    module.micro_batch = 4
    rows = [{"image": torch.full((1, 8, 8), -0.5), "label": i % 2, "age": i, "name": "x"} for i in range(8)]
    fit(module, 1, rows, batch=8)
    assert [{name: x.tolist() for name, x in batch.extras.items()} for batch in seen] == [
        {"age": [0, 1, 2, 3]},
        {"age": [4, 5, 6, 7]},
    ]
    assert seen[0].labels.argmax(1).tolist() == [0, 1, 0, 1] and seen[0].reals.eq(-0.5).all()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.rand(4, 1, 8, 8) * 255, r"uint8 or in \[-1, 1\]"),
        (torch.full((4, 1, 8, 8), 1000, dtype=torch.int16), "from 1000 to 1000"),
        (torch.full((4, 1, 8, 8), torch.nan), "from nan"),
        ([{"photo": torch.zeros(1, 8, 8)}] * 4, "under 'images'"),
    ],
)
def test_unusable_reals_are_refused_before_any_step(images, message):
    module = GANModule(*networks(), Hinge())
    with pytest.raises(UserError, match=message):
        fit(module, 1, images)
    assert module.clock.steps == 0


def test_more_channels_than_a_model_file_holds_are_refused():
    with pytest.raises(UserError, match="at most 4"):
        GANModule(*networks(channels=5), Hinge())


def test_parts_built_in_python_take_the_defaults_of_a_config():
    module = StyleGAN2ADA(*networks(), Hinge(), {"derived": R1(), "given": R1(gamma=10)})
    fit(module, 1)
    assert [term.gamma for term in module.regularizers.values()] == [0.0002 * 64 / 4, 10]
    assert module.ema_half_life_kimg == 10 * 4 / 32
