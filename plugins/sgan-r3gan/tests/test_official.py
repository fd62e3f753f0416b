"""The official snapshot opens, and gives the official code's numbers."""

from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from sgan_lightning import load
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, ImageSpec
from sgan_lightning.models import read_snapshot, restore
from sgan_lightning.models.pickles import PickledModule, read_pickle
from sgan_lightning.nn import lowpass
from sgan_plugins.regularizers.r1 import squared_gradient_norm
from sgan_r3gan import snapshots
from sgan_r3gan.training import R1R2, R2, Relativistic

FORWARD, DERIVATIVE = 1e-4, 3e-3
GAMMA, SEED_CLASS = 2, 1


def assert_matches(actual, expected, tolerance=FORWARD):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * expected.abs().max())


@pytest.fixture(scope="module")
def vectors(conformance):
    return load_file(conformance / "r3gan.safetensors")


@pytest.fixture(scope="module")
def snapshot(conformance):
    return read_snapshot(conformance / "r3gan.pkl")


@pytest.fixture
def batch(snapshot, vectors):
    """The pass behind the vectors of training terms."""
    generator = restore("generators", snapshot.training_generator, snapshot.spec)
    discriminator = restore("discriminators", snapshot.discriminator, snapshot.spec)
    reals, fakes = vectors["real"][:4].clone().requires_grad_(), generator(vectors["z"], vectors["c"])
    return SimpleNamespace(
        clock=Clock(),
        generator=generator,
        discriminator=discriminator,
        reals=reals,
        fakes=fakes,
        real_judgement=discriminator(reals, vectors["c"]),
        fake_judgement=discriminator(fakes, vectors["c"]),
    )


def logits(batch):
    return batch.real_judgement.logits["image"], batch.fake_judgement.logits["image"]


def test_the_file_describes_itself(snapshot):
    assert snapshot.spec == ImageSpec(3, 16, 16, ("0", "1", "2", "3"))
    assert snapshot.about["kimg"] == 64
    layout = {"widths": [16, 16, 8], "blocks": [2, 1, 2], "expansion": 2, "group_width": [8, 8, 8]}
    layout["half_resolutions"] = 2
    assert snapshot.generator.settings == layout | {"z_dim": 8, "embedding_dim": 8}
    assert snapshot.discriminator.settings == layout | {"embedding_dim": 16}


def test_images(snapshot, vectors, batch):
    average = restore("generators", snapshot.generator, snapshot.spec)
    assert_matches(average(vectors["z"], vectors["c"]), vectors["img"])
    assert_matches(batch.fakes[:1], vectors["img_G"])


def test_seed_images(conformance, vectors):
    images = load(conformance / "r3gan.pkl", "cpu").generate(range(4), label=SEED_CLASS)
    assert (images.permute(0, 2, 3, 1).int() - vectors["seed_images"]).abs().max() <= 1


def test_logits(batch, vectors):
    assert_matches(batch.discriminator(vectors["real"], vectors["real_c"]).score, vectors["logits"])


def test_losses(batch, vectors):
    assert_matches(Relativistic().generator(*logits(batch))[:, 0], vectors["g_loss"])
    assert_matches(Relativistic().discriminator(*logits(batch))[:, 0], vectors["d_loss"])


def test_penalties(batch, vectors):
    assert_matches(
        squared_gradient_norm(batch.real_judgement.score, batch.reals), vectors["r1_penalty"], DERIVATIVE
    )
    assert_matches(
        squared_gradient_norm(batch.fake_judgement.score, batch.fakes), vectors["r2_penalty"], DERIVATIVE
    )
    assert_matches(R2(gamma=6)(batch), 3 * vectors["r2_penalty"].mean(), DERIVATIVE)


def test_generator_gradients(batch, vectors):
    Relativistic().generator(*logits(batch)).mean().backward()
    for ours, theirs in {
        "basis": "MainLayers.0.Layers.0.Basis",
        "levels.1.0.spatial.weight": "MainLayers.1.Layers.1.LinearLayer2.Layer.weight",
    }.items():
        gradient = batch.generator.get_parameter(ours).grad
        assert_matches(gradient, vectors[f"grad.g_loss.Model.{theirs}"], DERIVATIVE)


def test_discriminator_gradients(batch, vectors):
    (Relativistic().discriminator(*logits(batch)).mean() + R1R2(gamma=GAMMA)(batch)).backward()
    for ours, theirs in {
        "from_image.weight": "ExtractionLayer.Layer.weight",
        "levels.1.0.spatial.weight": "MainLayers.1.Layers.0.LinearLayer2.Layer.weight",
    }.items():
        gradient = batch.discriminator.get_parameter(ours).grad
        assert_matches(gradient, vectors[f"grad.d_total.Model.{theirs}"], DERIVATIVE)


def test_other_pickles_are_left_to_other_formats(conformance):
    assert snapshots.R3GANFormat().read(conformance / "sg2_ada.pkl") is None


def test_another_filter_is_refused(conformance):
    model = PickledModule.of(read_pickle(conformance / "r3gan.pkl")["G_ema"])["Model"]
    model["MainLayers.1.Layers.0.Resampler.Kernel"].copy_(lowpass([1, 1, 1, 1]))
    with pytest.raises(UserError, match="another filter"):
        snapshots.generator(model)
