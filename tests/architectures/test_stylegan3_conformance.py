import json
from types import SimpleNamespace

import pytest
import torch

from conformance import DERIVATIVE, assert_matches, read_vectors
from sgan_lightning import images
from sgan_lightning.interfaces import Clock, ImageSpec
from sgan_lightning.models import Model, read_snapshot, restore
from sgan_lightning.models.options import DrawOptions
from sgan_lightning.nn import full_precision
from sgan_plugins.architectures.stylegan2.discriminator import StyleGAN2Discriminator
from sgan_plugins.architectures.stylegan3.generator import StyleGAN3Generator
from sgan_plugins.architectures.stylegan3.layers import AliasFreeLayer
from sgan_plugins.augmentations.blur import FadingBlur
from sgan_plugins.losses import NonSaturating
from sgan_plugins.regularizers.path_length import PathLength, path_lengths
from sgan_plugins.regularizers.r1 import squared_gradient_norm

FULL_SIZE = [f"stylegan3-{kind}-{size}" for kind in "tr" for size in ("256", "256-cbase16384", "1024")]


@pytest.fixture(params=["sg3_t", "sg3_r"])
def official(request, shared, device):
    snapshot = read_snapshot(shared / "conformance" / f"{request.param}.pkl")
    vectors, metadata = read_vectors(shared, request.param, device)
    with full_precision():
        yield SimpleNamespace(
            average=restore("generators", snapshot.generator, snapshot.spec).to(device).requires_grad_(False),
            G=restore("generators", snapshot.training_generator, snapshot.spec).to(device),
            D=restore("discriminators", snapshot.discriminator, snapshot.spec).to(device),
            v=vectors,
            params=metadata["params"],
        )


def assert_gradients(term, loss, network, v):
    expected = {key.split(".", 2)[2]: value for key, value in v.items() if key.startswith(f"grad.{term}.")}
    assert expected
    parameters = [network.get_parameter(name) for name in expected]
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True)
    for actual, wanted in zip(gradients, expected.values(), strict=True):
        assert_matches(actual, wanted, DERIVATIVE)


def assert_same_pixels(actual, expected):
    assert actual.shape == expected.shape
    assert (actual.int() - expected.cpu().int()).abs().max() <= 1


def test_images(official):
    G, v, model = official.average, official.v, Model(official.average)
    truncation = official.params["psi"], official.params["cutoff"]
    assert_matches(model.styles(v["z"], v["c"]), v["ws"])
    assert_matches(model.styles(v["z"], v["c"], *truncation), v["ws_trunc"])
    for ws, image in (("ws", "img"), ("ws_trunc", "img_trunc"), ("ws_mixed", "img_mixed")):
        assert_matches(G.synthesize(v[ws]), v[image])
    assert_matches(official.G(v["z"][:1], v["c"][:1]), v["img_G"])
    seeded = model.generate(range(4), label=official.params["seed_class"])
    assert_same_pixels(seeded, v["seed_images"].permute(0, 3, 1, 2))


def test_activations(official):
    seen = {}
    for name, layer in official.average.synthesis.named_children():
        layer.register_forward_hook(lambda _, __, y, name=name: seen.update({f"act.synthesis.{name}": y}))
    official.average.synthesize(official.v["ws"][:1])
    assert seen.keys() == {key for key in official.v if key.startswith("act.")}
    for key, y in seen.items():
        assert_matches(y[0, :2], official.v[key].view(y[0, :2].shape))


@pytest.mark.parametrize("name", ["transform", "transform_zoom"])
def test_input_transforms(official, name):
    official.average.input_transform.copy_(official.v[name])
    assert_matches(official.average.synthesize(official.v["ws"][:1]), official.v[f"img_{name}"])


def test_translate_and_rotate_follow_the_official_convention(official):
    v, params, model = official.v, official.params, Model(official.average)
    with DrawOptions(translate=params["translate"], rotate=params["rotate_degrees"]).moving(model):
        moved = images.to_bytes(model.forward(v["z"][:1], v["c"][:1]))
    assert_same_pixels(moved, images.to_bytes(v["img_transform"]))


def test_logits_losses_and_their_gradients(official):
    G, D, v, loss = official.G, official.D, official.v, NonSaturating()
    labels = v["c"].repeat(2, 1)
    fake = D(G(torch.cat([v["z"], v["z2"]]), labels), labels).logits["image"]
    real = D(v["real"], v["real_c"]).logits["image"]
    blurred = FadingBlur(sigma=official.params["blur_sigma"])(v["real"], Clock())
    assert_matches(real, v["logits"])
    assert_matches(D(blurred, v["real_c"]).logits["image"], v["logits_blur"])
    assert_matches(fake, v["fake_logits"])
    assert_matches(loss.generator(None, fake), v["g_loss"])
    assert_matches(loss.discriminator(real, fake), v["d_loss"])
    assert_gradients("g_loss", loss.generator(None, fake).mean(), G, v)
    assert_gradients("d_loss", loss.discriminator(real, fake).mean(), D, v)


def test_r1(official):
    reals = official.v["real"].requires_grad_()
    penalty = squared_gradient_norm(official.D(reals, official.v["real_c"]).score, reals)
    assert_matches(penalty, official.v["r1_penalty"], DERIVATIVE)
    assert_gradients("r1", official.params["r1_gamma"] / 2 * penalty.mean(), official.D, official.v)


def test_path_length(official, device):
    G, v = official.G, official.v
    regularizer = PathLength(decay=official.params["pl_decay"]).to(device)
    regularizer.mean.fill_(official.params["pl_mean"])
    ws = G.broadcast(G.map(v["z"], v["c"]))
    lengths = path_lengths(G.synthesize(ws), ws, v["pl_noise"])
    penalty = regularizer.penalty(lengths)
    assert_matches(lengths, v["pl_lengths"], DERIVATIVE)
    assert_matches(regularizer.mean, v["pl_mean_after"].squeeze(), DERIVATIVE)
    assert_matches(penalty, v["pl_penalty"], DERIVATIVE)
    assert_gradients("pl", official.params["pl_weight"] * penalty.mean(), G, v)


def test_running_statistics_move_only_when_tracked(official):
    G, v = official.G.requires_grad_(False), official.v
    before = {name: buffer.clone() for name, buffer in G.named_buffers()}
    G(v["z2"][:1], v["c"][:1])
    G.synthesize(G.broadcast(G.map(v["z"], v["c"], track=True)), track=True)
    moved = {name: buffer for name, buffer in G.named_buffers() if not buffer.equal(before[name])}
    assert {f"ema.{name}" for name in moved} == {key for key in v if key.startswith("ema.")}
    for name, buffer in moved.items():
        # One update is so small that the forward tolerance would hide a wrong one.
        assert_matches(buffer, v[f"ema.{name}"].view(buffer.shape), 1e-6)


def full_size(shared, name):
    counts = json.loads((shared / "conformance" / "param_counts.json").read_text())[name]
    config = counts["G_config"]
    spec = ImageSpec(3, config["img_resolution"], config["img_resolution"])
    with torch.device("meta"):
        G = StyleGAN3Generator(
            spec,
            channel_base=config["channel_base"],
            channel_max=config["channel_max"],
            kernel=config["conv_kernel"],
            radial_filters=config["use_radial_filters"],
        )
        return counts, G, StyleGAN2Discriminator(spec, channel_base=counts["D_config"]["channel_base"])


@pytest.mark.parametrize("name", FULL_SIZE)
def test_parameter_counts(shared, name):
    counts, G, D = full_size(shared, name)
    networks = {"G": G, "G_mapping": G.mapping, "G_synthesis": G.synthesis, "D": D}
    for key, network in networks.items():
        assert sum(p.numel() for p in network.parameters()) == counts[key]
    assert G.num_ws == counts["num_ws"]


def table_row(name, layer):
    band = layer.band
    row = {
        key: getattr(band, key)
        for key in ("cutoff", "stopband", "half_width", "size", "channels", "critical")
    }
    row |= {
        "name": name,
        "sampling_rate": band.rate,
        "kernel": layer.weight.shape[-1],
        "fp16": layer.may_use_half,
    }
    if not isinstance(layer, AliasFreeLayer):
        return row | {"up": 1, "down": 1, "up_taps": 1, "down_taps": 1, "radial": False, "padding": [0] * 4}
    filtered = layer.nonlinearity
    return row | {
        "up": filtered.up,
        "down": filtered.down,
        "up_taps": len(filtered.up_filter),
        "down_taps": len(filtered.down_filter),
        "radial": filtered.down_filter.ndim == 2,
        "padding": list(filtered.padding),
    }


@pytest.mark.parametrize("name", FULL_SIZE)
def test_layer_tables(shared, name):
    table = json.loads((shared / "conformance" / "sg3_layers.json").read_text())[name]
    (_, waves), *layers = full_size(shared, name)[1].synthesis.named_children()
    band = waves.band
    described = {
        "channels": band.channels,
        "size": band.size,
        "sampling_rate": band.rate,
        "bandwidth": band.cutoff,
    }
    assert described == table["input"]
    for layer, expected in zip(layers, table["layers"], strict=True):
        row = table_row(*layer)
        assert row.pop("padding") == expected.pop("padding")
        assert row == pytest.approx(expected)
