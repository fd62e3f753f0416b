"""Methods that need more than two players, one loss and class labels."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import yaml
from torch import nn

from sgan_lightning import resume, testing, train
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import (
    Augmentation,
    Clock,
    ImageSpec,
    Judgement,
    Regularizer,
    Stage,
    TrunkDiscriminator,
)
from sgan_lightning.training import GANModule
from sgan_plugins.architectures.pggan.discriminator import ProgressiveDiscriminator
from sgan_plugins.losses import Hinge, Wasserstein
from sgan_plugins.regularizers.r1 import R1
from sgan_plugins.regularizers.wgan_gp import GradientPenalty
from small import Probe, assert_same_training, fit, networks, tiny

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
SPEC = ImageSpec(1, 8, 8)


class Encoder(nn.Sequential):
    replayable = True


class Inversion(Regularizer):
    player, replayable = "encoder", True

    def forward(self, batch):
        ws = batch.generator.broadcast(batch.network("encoder")(batch.fakes))
        return (batch.generator.synthesize(ws) - batch.fakes).square().mean()


class Inverter(GANModule):
    """An encoder that learns against a frozen generator."""

    def __init__(self, *parts, **settings):
        super().__init__(*parts, **settings)
        self.generator.requires_grad_(False)
        encoder = Encoder(nn.Flatten(), nn.Linear(64, self.generator.w_dim))
        self.add_player("encoder", encoder, {"inversion": Inversion()}, lr=0.01)


def toys():
    return testing.ToyGenerator(SPEC), testing.ToyDiscriminator(SPEC)


def test_an_encoder_learns_against_a_frozen_generator(tmp_path):
    module = Inverter(*toys(), Hinge())
    before, taped = deepcopy(module.generator.state_dict()), deepcopy(module)
    taped.acceleration = testing.Taped(cuda_graphs=True)
    z, labels = torch.randn(64, 8), torch.zeros(64, 0)

    def error():
        fakes = module.generator(z, labels)
        return (module.generator.synthesize(module.generator.broadcast(module.encoder(fakes))) - fakes).norm()

    untrained = error()
    for each in (taped, module):
        torch.manual_seed(1)
        trainer = fit(each, 100, batch=16)
    assert error() < untrained / 4 and trainer.global_step == 100
    torch.testing.assert_close(module.generator.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(taped.state_dict(), module.state_dict(), rtol=0, atol=0)
    trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    loaded = Inverter.load_from_checkpoint(
        path, **dict(zip(("generator", "discriminator"), toys(), strict=True))
    )
    torch.testing.assert_close(loaded.encoder.state_dict(), module.encoder.state_dict())


def test_a_third_players_term_is_checked_against_that_player():
    networks, encoder = toys(), Encoder(nn.Flatten(), nn.Linear(64, 8))
    testing.check_regularizer(Inversion(), *networks, player=encoder)
    with pytest.raises(AssertionError, match="give that player's network"):
        testing.check_regularizer(Inversion(), *networks)
    with pytest.raises(AssertionError, match="its player, the encoder"):
        testing.check_regularizer(Probe("encoder", lambda self, b: b.reals.sum()), *networks, player=encoder)


def test_a_term_of_an_unknown_player_is_refused():
    with pytest.raises(UserError, match="only generator and discriminator"):
        fit(GANModule(*toys(), Hinge(), {"inversion": Inversion()}), 1)


class Coded(TrunkDiscriminator):
    extras, replayable = ("codes",), True

    def __init__(self, spec):
        super().__init__(spec)
        self.trunk, self.head = nn.Linear(64, 8).requires_grad_(False), nn.Linear(8 + 2, 1)

    def extract(self, images):
        return [self.trunk(images.flatten(1)).tanh()]

    def judge(self, features, labels, codes):
        return Judgement({"head": self.head(torch.cat([features[0], codes], 1))})


class WithCodes(GANModule):
    def prepare(self, batch):
        return replace(batch, extras={"codes": batch.images.flatten(1)[:, :2]})


def test_both_players_use_one_pass_of_a_frozen_trunk():
    def trained(share_trunk):
        torch.manual_seed(0)
        discriminator, calls = Coded(SPEC), Counter()
        discriminator.trunk.register_forward_hook(lambda *_: calls.update(["trunk"]))
        matching = Probe(
            "generator", lambda self, b: (b.fake_features[0] - b.real_features[0]).square().mean()
        )
        matching.input_gradients = () if share_trunk else ("reals",)
        module = WithCodes(
            toys()[0], discriminator, Hinge(), {"m": matching}, first="discriminator", share_fakes=True
        )
        fit(module, 2)
        return module.state_dict(), calls["trunk"]

    (shared, passes), (apart, passes_apart) = trained(True), trained(False)
    assert (passes, passes_apart) == (4, 8)
    torch.testing.assert_close(shared, apart)


def test_a_network_whose_extras_are_missing_says_so():
    with pytest.raises(UserError, match="Coded needs 'codes'"):
        fit(GANModule(toys()[0], Coded(SPEC), Hinge()), 1)


def test_a_head_may_bring_its_own_loss():
    class Mixed(testing.ToyDiscriminator):
        head_losses = property(lambda self: {"patches": Wasserstein()})

    def difference(self, batch):
        real, fake = batch.real_judgement.logits, batch.fake_judgement.logits
        whole = Hinge().discriminator(real["whole"], fake["whole"]).mean()
        return whole + (fake["patches"] - real["patches"]).mean()

    module = GANModule(toys()[0], Mixed(SPEC), Hinge(), {"by_hand": Probe("discriminator", difference)})
    fit(module, 1)
    metrics = module.read_metrics()
    assert metrics["loss/discriminator"] == pytest.approx(metrics["loss/by_hand"])


def test_an_augmentation_may_see_the_pass_and_what_it_is_given():
    seen = set()

    class Looking(Augmentation):
        def forward(self, images, clock):
            return images

        def in_pass(self, images, batch, kind):
            seen.add((batch.player, kind, images is getattr(batch, kind or "reals")))
            return images

    fit(GANModule(*toys(), Wasserstein(), {"gp": GradientPenalty()}, {"looking": Looking()}), 1)
    assert seen == {
        ("generator", "fakes", True),
        ("discriminator", "fakes", True),
        ("discriminator", "reals", True),
        ("discriminator", None, False),
    }


@pytest.mark.parametrize("side", [4, 8, 32])
@pytest.mark.parametrize("penalty", [R1(gamma=2), GradientPenalty(weight=1)], ids=["r1", "wgan-gp"])
def test_a_penalty_during_growth_is_that_of_the_enlarged_images(penalty, side):
    spec = ImageSpec(1, 32, 32)
    critic = ProgressiveDiscriminator(spec, channel_base=64, channel_max=8)
    critic.stage = Stage(side)
    reals = torch.randn(4, 1, side, side)
    batch = testing.make_pass(
        penalty, discriminator=critic, reals=reals, clock=Clock(batch=4, resolution=side)
    )
    batch.fakes = reals  # so that every blend is the real image

    enlarged = nn.functional.interpolate(reals, size=32).requires_grad_()
    (gradient,) = torch.autograd.grad(critic(enlarged, torch.zeros(4, 0)).score.sum(), enlarged)
    slopes = gradient.flatten(1).norm(dim=1)
    expected = slopes.square() if isinstance(penalty, R1) else (slopes - 1).square()
    torch.testing.assert_close(penalty(batch), expected.mean())


def test_batch_norms_statistics_are_repaired_too():
    norm = nn.BatchNorm1d(1)
    probe = Probe(
        "generator",
        lambda self, b: norm(b.fakes.mean((2, 3)) * (torch.nan if b.clock.steps == 1 else 1)).sum(),
    )
    probe.norm = norm
    fit(GANModule(*networks(), Hinge(), {"probe": probe}), 3)
    assert norm.running_mean.isfinite().all() and norm.running_var.isfinite().all() and norm.running_mean != 0


def test_the_terms_that_a_variant_adds_show_in_the_config_and_the_run_goes_on(tmp_path):
    arguments = [*tiny("pggan"), "data.conditional=true", "variant.start_resolution=null"]
    run = train(*arguments, "train.kimg=0.008", out=tmp_path / "run")
    resume(run, "train.kimg=0.016")
    train(*arguments, "train.kimg=0.024", out=run)
    shown = yaml.safe_load(run.config_file.read_text())["regularizers"]
    assert shown["generator_labels"] == {"name": "labels", "player": "generator"}
    logged = {key.removeprefix("loss/") for row in run.rows for key in row if key.startswith("loss/")}
    assert logged == {"generator", "discriminator", *shown}
    assert_same_training(run, train(run.config_file, out=tmp_path / "again"))
