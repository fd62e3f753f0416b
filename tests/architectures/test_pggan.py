import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from conformance import assert_matches
from growing import (
    NARROW,
    SPECS,
    assert_discriminator_fades,
    assert_generator_fades,
    at,
    biased,
    conv,
    count,
    critic_outputs,
    double,
    halve,
    images_at,
    inputs,
    lrelu,
    pixel_norm,
    scaled,
    scrambled,
)
from sgan_lightning import load, train
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Batch, Clock, ImageSpec, Judgement, Stage, value_at
from sgan_lightning.nn import input_gradient, precision
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.training import GANModule
from sgan_lightning.training.passes import TrainingPass
from sgan_plugins.architectures.pggan.discriminator import ProgressiveDiscriminator
from sgan_plugins.architectures.pggan.generator import ProgressiveGenerator
from sgan_plugins.architectures.stylegan.discriminator import StyleGANDiscriminator
from sgan_plugins.architectures.stylegan.generator import StyleGANGenerator
from sgan_plugins.losses import Wasserstein
from sgan_plugins.regularizers.wgan_gp import Drift, GradientPenalty
from sgan_plugins.variants.pggan import ProgressiveGAN
from small import FRAGMENTS, tiny

each_spec = pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
GREY, LABELLED = SPECS["grey"], SPECS["rgb-labelled"]


def generator(spec, **settings):
    return scrambled(ProgressiveGenerator(spec, z_dim=8, **NARROW, **settings))


def discriminator(spec, **settings):
    return scrambled(ProgressiveDiscriminator(spec, **NARROW, **settings))


def full_size(*config):
    experiment = preview(*config)
    side = experiment.data.resolution
    with torch.device("meta"):
        return experiment, build_module(experiment, ImageSpec(3, side, side))


@each_spec
@pytest.mark.parametrize("residual", [False, True])
def test_generator_follows_its_equations(spec, residual):
    G, (z, labels) = generator(spec, residual=residual), inputs(spec)

    def finish(layer, x):
        return pixel_norm(lrelu(biased(layer, x)))

    size = spec.size_at(spec.pyramid()[0])
    x = F.linear(pixel_norm(torch.cat([z, labels], 1)), scaled(G.stem.weight, math.sqrt(2 / math.prod(size))))
    x = finish(G.stem, x.reshape(4, -1, *size))
    x = finish(G.stem.conv, conv(G.stem.conv, x))
    for block in G.blocks.values():
        y = finish(block.conv0, conv(block.conv0, double(x), flip=True))
        y = finish(block.conv1, conv(block.conv1, y))
        x = (y + conv(block.skip, double(x), gain=1)) / math.sqrt(2) if residual else y
    torgb = G.torgb[f"b{spec.resolution}"]
    assert_matches(G(z, labels), biased(torgb, conv(torgb, x, gain=1)), 1e-10)


@each_spec
@pytest.mark.parametrize("fused", [True, False])
def test_discriminator_follows_its_equations(spec, fused):
    D, images = discriminator(spec, fused_scale=fused), images_at(spec, spec.resolution)

    def block(layers, x):
        x = biased(layers.conv1, conv(layers.conv1, x))
        return lrelu(halve(x)) if fused else halve(lrelu(x))

    expected, judgement = critic_outputs(D, images, block), D(images, inputs(spec)[1])
    assert_matches(judgement.score, expected[:, 0], 1e-10)
    if spec.classes:
        assert_matches(judgement.class_logits, expected[:, 1:], 1e-10)


@each_spec
@pytest.mark.parametrize("residual", [False, True])
def test_output_is_continuous_at_both_ends_of_a_fade(spec, residual):
    assert_generator_fades(generator(spec, residual=residual))
    assert_discriminator_fades(discriminator(spec, residual=residual))


@pytest.mark.parametrize("build", [generator, discriminator])
def test_shortcuts_fade_in_on_their_own_schedule(build):
    network = build(GREY, residual=True, residual_start_kimg=5, residual_fade_kimg=4)
    z, labels = inputs(GREY)
    x = z if build is generator else images_at(GREY, 16)
    off, start, middle, end, on = (
        at(Stage(16, 1, kimg), network, x, labels) for kimg in (0, 5 + 1e-6, 7, 9 - 1e-6, math.inf)
    )
    assert_matches(start, off)
    assert_matches(end, on)
    assert min((middle - off).abs().max(), (middle - on).abs().max()) > 0.01
    assert [network.beta(size, Stage(16, 1, 6)) for size in (8, 16)] == [1, 0.25]
    network.blocks["b16"].skip = None
    assert_matches(at(Stage(16), network, x, labels), off, 1e-10)


def test_a_growing_discriminator_takes_its_generators_enlarged_images():
    G, D, (z, labels) = generator(GREY), discriminator(GREY), inputs(GREY)
    small, enlarged = (at(Stage(8, 0.5), G.train(mode), z, labels) for mode in (True, False))
    assert_matches(at(Stage(8, 0.5), D, enlarged, labels), at(Stage(8, 0.5), D, small, labels))


def test_freezing_counts_from_the_full_size_image():
    D = discriminator(GREY, freeze_layers=4)
    frozen = {name.rpartition(".")[0] for name, weight in D.named_parameters() if not weight.requires_grad}
    assert frozen == {"fromrgb.b16", "blocks.b16.conv0", "blocks.b16.conv1", "blocks.b8.conv0"}
    with pytest.raises(UserError, match="only 5"):
        discriminator(GREY, freeze_layers=6)


def quadratic_critic(reals, fakes):
    """D(x) = ‖x‖²/2, whose gradient is x."""

    def judge(images, labels):
        return Judgement({"image": images.square().sum((1, 2, 3))[:, None] / 2})

    real = judge(reals, None)
    parts = {"discriminator": SimpleNamespace(spec=ImageSpec(*reals.shape[1:])), "judge": judge}
    return SimpleNamespace(reals=reals, fakes=fakes, labels=None, clock=Clock(), real_judgement=real, **parts)


def test_penalty_and_drift_match_their_closed_forms():
    images = torch.tensor([0.0, 1.5]).reshape(2, 1, 1, 1).expand(2, 1, 2, 2)  # slopes of 0 and 3
    batch = quadratic_critic(images, images)
    assert GradientPenalty()(batch).item() == pytest.approx(10 * (1 + 4) / 2)
    assert GradientPenalty(weight=2, target=2)(batch).item() == pytest.approx(2 * (4 + 1) / 4 / 2)
    assert Drift()(batch).item() == pytest.approx(0.001 * 4.5**2 / 2)


def test_penalty_is_taken_at_a_uniform_blend_for_each_image():
    fakes = torch.full([20_000, 1, 2, 2], 0.5)
    penalty = GradientPenalty(weight=1)(quadratic_critic(0 * fakes, fakes))
    assert penalty.item() == pytest.approx(1 / 3, abs=0.01)  # the mean of (u − 1)²


def test_labels_add_cross_entropy_for_both_players():
    module = ProgressiveGAN(generator(LABELLED), discriminator(LABELLED), Wasserstein(), label_weight=2)
    reals, labels = images_at(LABELLED, 16), inputs(LABELLED)[1]
    assert [phase.player for phase in module.phases] == ["discriminator", "generator"]
    for phase in module.phases:
        batch = TrainingPass(module, phase, Batch(reals, labels))
        real, fake = (
            -(module.discriminator(images, labels).class_logits.log_softmax(1) * labels).sum(1).mean()
            for images in (reals, batch.fakes)
        )
        expected = real + fake if phase.player == "discriminator" else fake
        assert_matches(batch.terms()[f"{phase.player}_labels"], 2 * expected)


def test_a_variant_that_would_ignore_the_labels_is_refused():
    with pytest.raises(UserError, match="predicting labels"):
        GANModule(generator(LABELLED), discriminator(LABELLED), Wasserstein()).check()


def test_average_decays_by_the_step_unless_given_a_half_life():
    parts = generator(GREY), discriminator(GREY), Wasserstein()
    for batch in (4, 128):
        assert ProgressiveGAN(*parts).average_decay(Clock(batch=batch)) == pytest.approx(0.999)
    assert ProgressiveGAN(*parts, ema_half_life_kimg=1).average_decay(Clock(batch=1000)) == 0.5


@pytest.mark.parametrize("name", ["celebahq", "ffhq"])
def test_paper_networks_have_the_published_size(name):
    _, module = full_size(f"paper/pggan-{name}")
    assert round(count(module.generator) / 1e6, 1) == round(count(module.discriminator) / 1e6, 1) == 23.1


@pytest.mark.parametrize("name", ["celebahq", "ffhq", "lsun-bedroom", "cifar10"])
def test_paper_runs_state_their_data_and_end_fully_grown(name):
    experiment, module = full_size(f"paper/pggan-{name}")
    end = module.stage_at(round(experiment.train.kimg * 1000))
    assert (end.resolution, end.alpha) == (experiment.data.resolution, 1)
    assert experiment.data.expected_images


def test_residual_recipe_is_the_design_in_epochs():
    experiment, module = full_size("pggan-residual")
    G, D = module.generator, module.discriminator
    assert (G.z_dim, [level.channels for level in G.levels]) == (128, [512, 512, 512, 256, 128, 64])
    assert D.levels == G.levels and D.residual_fade == G.residual_fade
    design = {  # epochs, chunks in each, the generator's rate, the critic's, critic iterations
        4: (9, 5, 2e-4, 2.5e-5, 1),
        8: (11, 4, 2e-4, 2.5e-5, 2),
        16: (16, 3, 2e-4, 2e-5, 2),
        32: (30, 3, 1e-4, 1e-4, 5),
        64: (40, 1, 1e-4, 1e-4, 5),
        128: (50, 1, 1e-4, 1e-4, 5),
    }
    start = 0
    for resolution, (epochs, chunks, *expected) in design.items():
        settings = module.generator_lr, module.discriminator_lr, module.phases[0].repeats
        assert [value_at(setting, Clock(resolution=resolution)) for setting in settings] == expected
        stages = [module.stage_at(start + epoch * chunks * 14_000) for epoch in range(epochs)]
        assert {stage.resolution for stage in stages} == {resolution}
        if resolution > 4:
            assert [stage.alpha for stage in stages[:3]] == [0, 0.5, 1]
            betas = [G.beta(resolution, stage) for stage in stages[:11]]
            assert betas == [0] * 6 + [0.2, 0.4, 0.6, 0.8, 1]
        start += epochs * chunks * 14_000
    assert start == experiment.train.kimg * 1000


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        (["augmentations.ada={p: 0.5}"], "ada/p"),
        (["loss=hinge", "regularizers.gradient_penalty.interval=2"], "loss/gradient_penalty"),
        (["data.conditional=true", "data.resolution=[12, 20]", "data.channels=4"], "loss/generator_labels"),
    ],
)
def test_parts_swap_and_train_through_growth(changes, key, tmp_path):
    run = train(*tiny("pggan"), *changes, out=tmp_path / "run")
    last = run.rows[-1]
    assert math.isfinite(last[key]) and last["non_finite_steps"] == 0
    model = load(run.path)
    assert model.generator.stage.resolution == model.generator.spec.resolution


def test_fine_tuning_starts_fully_grown(tmp_path):
    first = train(*tiny("pggan-residual"), out=tmp_path / "first")
    again = ["train.kimg=0.004", f"train.init_from={first.path}"]
    second = train("demo/pggan-residual", FRAGMENTS / "all.yaml", *again, out=tmp_path / "second")
    assert load(second.path).generator.stage == Stage(16, 1, math.inf)


@pytest.mark.parametrize("style_based", [False, True], ids=["pggan", "stylegan"])
@pytest.mark.parametrize("stage", [Stage(16), Stage(16, 0.4, 1), Stage(8, 0.4, 1)], ids=str)
def test_a_stages_highest_resolutions_use_bfloat16(monkeypatch, style_based, stage):
    """The bound is a dozen roundings. On the CPU this takes a GPU's path."""
    settings = NARROW | {"half_resolutions": 1}
    if style_based:
        G, D = StyleGANGenerator(GREY, z_dim=8, w_dim=8, **settings), StyleGANDiscriminator(GREY, **settings)
    else:
        settings |= {"residual": True, "residual_fade_kimg": 2}
        G, D = ProgressiveGenerator(GREY, z_dim=8, **settings), ProgressiveDiscriminator(GREY, **settings)
    G.stage = D.stage = stage
    z, labels, seen = torch.randn(4, 8), torch.zeros(4, 0), []
    images = G(z, labels).detach().requires_grad_()
    score = D(images, labels).score
    monkeypatch.setattr(precision, "half_dtype", lambda device: torch.bfloat16)
    for layer in (*G.torgb.values(), *D.blocks.values(), D.epilogue):
        layer.register_forward_pre_hook(lambda _, inputs: seen.append((inputs[0].shape[2], inputs[0].dtype)))
    half_images, half_score = G(z, labels), D(images, labels).score
    assert half_images.dtype == half_score.dtype == torch.float32
    assert seen.count((stage.resolution, torch.bfloat16)) == 2 and seen[-1] == (4, torch.float32)
    assert_matches(half_images, images, 0.1)
    assert_matches(half_score, score, 0.1)
    (half_images.sum() + input_gradient(half_score, images).square().sum()).backward()
    assert all(p.grad.isfinite().all() for p in (*G.parameters(), *D.parameters()) if p.grad is not None)
