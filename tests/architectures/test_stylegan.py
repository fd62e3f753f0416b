import pytest
import torch
import torch.nn.functional as F

from conformance import assert_matches
from growing import (
    NARROW,
    SPECS,
    assert_discriminator_fades,
    assert_generator_fades,
    biased,
    conv,
    count,
    critic_outputs,
    dense,
    double,
    halve,
    images_at,
    inputs,
    lrelu,
    pixel_norm,
    scrambled,
)
from sgan_lightning import load, train
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, Stage
from sgan_lightning.nn import input_gradient, reference_operators
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.training import StyleMixing
from sgan_plugins.architectures.pggan.generator import ProgressiveGenerator
from sgan_plugins.architectures.stylegan.discriminator import StyleGANDiscriminator
from sgan_plugins.architectures.stylegan.generator import StyleGANGenerator
from sgan_plugins.losses import NonSaturating
from sgan_plugins.variants.stylegan import StyleGAN
from small import tiny

each_spec = pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
GREY = SPECS["grey"]


def generator(spec):
    return scrambled(StyleGANGenerator(spec, z_dim=8, w_dim=6, **NARROW))


def discriminator(spec):
    return scrambled(StyleGANDiscriminator(spec, **NARROW))


def blur(x):
    taps = torch.tensor([1, 2, 1]).double() / 4
    return F.conv2d(x, taps.outer(taps).repeat(x.shape[1], 1, 1, 1), padding=1, groups=x.shape[1])


@each_spec
def test_mapping_follows_its_equations(spec):
    G, (z, labels) = generator(spec), inputs(spec)
    x = pixel_norm(torch.cat([z, labels @ G.mapping.embedding], 1) if spec.classes else z)
    assert len(G.mapping.layers) == 8
    for layer in G.mapping.layers:
        x = lrelu(dense(layer, x, multiplier=0.01))
    assert_matches(G.map(z, labels), x, 1e-10)
    assert not G.w_centre(labels).any()
    G.map(z, labels, track=True)
    assert_matches(G.w_centre(labels), 0.005 * x.mean(0), 1e-10)


@each_spec
@pytest.mark.parametrize("noise", ["const", "none"])
def test_synthesis_follows_its_equations(spec, noise):
    G = generator(spec)
    ws = torch.randn(4, G.num_ws, G.w_dim).double()
    rows = iter(ws.unbind(1))

    def finish(layer, x):
        if noise == "const":
            x = x + layer.noise_strength[:, None, None] * layer.noise_const
        scale, shift = dense(layer.affine, next(rows), gain=1)[:, :, None, None].chunk(2, 1)
        return F.instance_norm(lrelu(biased(layer, x)), eps=1e-8) * (1 + scale) + shift

    x = None
    for block in G.synthesis.values():
        x = block.conv0.const[None] if x is None else blur(conv(block.conv0, double(x), flip=True))
        x = finish(block.conv1, conv(block.conv1, finish(block.conv0, x)))
    torgb = G.torgb[f"b{spec.resolution}"]
    assert_matches(G.synthesize(ws, noise=noise), biased(torgb, conv(torgb, x, gain=1)), 1e-10)
    assert next(rows, None) is None


@each_spec
def test_discriminator_follows_its_equations(spec):
    D, images, labels = discriminator(spec), images_at(spec, spec.resolution), inputs(spec)[1]
    outputs = critic_outputs(
        D, images, lambda layers, x: lrelu(biased(layers.conv1, halve(conv(layers.conv1, blur(x)))))
    )
    expected = outputs[range(4), labels.argmax(1) if spec.classes else 0]
    assert_matches(D(images, labels).score, expected, 1e-10)


def test_second_derivatives_equal_the_reference_operators():
    G, D, (z, labels) = generator(GREY), discriminator(GREY), inputs(GREY)
    G.stage = D.stage = Stage(16, 0.3)
    weights = [
        G.synthesis["b8"].conv0.weight,
        G.synthesis["b8"].conv0.noise_strength,
        D.blocks["b16"].conv1.weight,
    ]

    def gradients():
        ws = G.broadcast(G.map(z, labels))
        score = D(G.synthesize(ws, noise="const"), labels).score
        return torch.autograd.grad(input_gradient(score, ws).square().sum(), weights)

    with reference_operators():
        expected = gradients()
    for actual, wanted in zip(gradients(), expected, strict=True):
        assert_matches(actual, wanted, 1e-8)


def test_initial_values():
    G = StyleGANGenerator(GREY, **NARROW)
    first = G.synthesis["b4"].conv0
    assert first.const.eq(1).all() and not first.noise_strength.any() and not first.affine.bias.any()
    assert G.mapping.layers[0].weight.std().item() == pytest.approx(100, rel=0.01)


def test_random_noise_differs_between_images():
    G = generator(GREY)
    ws = torch.randn(1, G.num_ws, G.w_dim).double().expand(2, -1, -1)
    assert_matches(*G.synthesize(ws, noise="const"))
    assert not torch.allclose(*G.synthesize(ws, noise="random"), atol=0.01)


@each_spec
def test_output_is_continuous_at_both_ends_of_a_fade(spec):
    assert_generator_fades(generator(spec), noise="const")
    assert_discriminator_fades(discriminator(spec))


def test_mixing_cuts_within_the_layers_grown_so_far():
    G, (z, labels) = generator(GREY), inputs(GREY)
    G.stage = Stage(8, 0.5)
    draws = [StyleMixing(1)(G, z, labels)[0] for _ in range(30)]
    assert {int((ws == ws[0]).all(1).sum()) for ws in draws} == {1, 2, 3}


def test_a_generator_without_styles_is_refused():
    with pytest.raises(UserError, match="StyleGenerator"):
        StyleGAN(ProgressiveGenerator(GREY, **NARROW), discriminator(GREY), NonSaturating())


@pytest.mark.parametrize(("name", "side", "millions"), [("ffhq", 1024, 26.2), ("lsun-bedroom", 256, None)])
def test_paper_configs(name, side, millions):
    experiment = preview(f"paper/stylegan-{name}")
    with torch.device("meta"):
        module = build_module(experiment, ImageSpec(3, side, side))
    assert experiment.data.resolution == side and experiment.data.expected_images
    assert millions in (None, round(count(module.generator) / 1e6, 1))
    assert [(phase.name, list(phase.terms)) for phase in module.phases] == [
        ("discriminator", ["discriminator", "r1"]),
        ("generator", ["generator"]),
    ]
    assert [module.stage_at(kimg * 1000) for kimg in (0, 900)] == [Stage(8, 1, 0), Stage(16, 0.5, 300)]


@pytest.mark.parametrize("critic", ["stylegan", "pggan"])
def test_trains_on_labelled_rectangles(critic, tmp_path):
    changes = ["data.conditional=true", "data.resolution=[12, 20]", f"discriminator.name={critic}"]
    G = load(train(*tiny("stylegan"), *changes, out=tmp_path / "run").path).generator
    first, second = G(torch.ones(2, G.z_dim), torch.eye(2, G.spec.num_classes), noise="const")
    assert first.shape == (1, 12, 20) and not torch.allclose(first, second, atol=1e-3)
