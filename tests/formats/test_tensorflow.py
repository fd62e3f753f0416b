"""There are no official outputs for Progressive GAN and StyleGAN, so these follow their description."""

import pytest
import torch

from conformance import assert_matches
from formats.assembling import small_generator, tensorflow_network, tensorflow_variables, write_pickle
from formats.plain_growing import Plain
from sgan_lightning.errors import UserError
from sgan_lightning.models import Model, load, read_snapshot, restore
from sgan_lightning.models.pickles import Instance


def inputs(resolution, classes):
    labels = torch.eye(3)[[0, 2, 1, 2], :classes]
    arguments = {"num_channels": 3, "resolution": resolution, "label_size": classes}
    return torch.randn(4, 6), labels, torch.randn(4, 3, resolution, resolution), arguments


@pytest.mark.parametrize(
    ("fused", "classes", "lod", "fmap_max"), [(True, 0, 0.0, 8), (False, 3, 0.0, 64), (True, 3, 1.25, 8)]
)
def test_progressive_gan(tmp_path, fused, classes, lod, fmap_max):
    z, labels, reals, arguments = inputs(32, classes)
    plain, critic = Plain(32, lod, fmap_max=fmap_max), Plain(32, lod, fmap_max=fmap_max)
    images = plain.pggan(z, labels, fused)
    outputs = critic.critic(reals, 1 + classes, fused=fused, blurred=False)
    g, d = (tensorflow_network(each.variables, arguments, name="tfutil.Network") for each in (plain, critic))
    snapshot = read_snapshot(write_pickle(tmp_path / "model.pkl", (g, d, g), protocol=3))

    assert_matches(Model.from_snapshot(snapshot).forward(z, labels), images)
    judgement = restore("discriminators", snapshot.discriminator, snapshot.spec)(reals, labels)
    assert_matches(judgement.logits["image"], outputs[:, :1])
    if classes:
        assert_matches(judgement.class_logits, outputs[:, 1:])


@pytest.mark.parametrize(("resolution", "classes", "lod"), [(128, 0, 0.0), (16, 3, 0.0), (16, 0, 0.75)])
def test_stylegan(tmp_path, resolution, classes, lod):
    z, labels, reals, arguments = inputs(resolution, classes)
    mapping, synthesis, critic = (Plain(resolution, lod, fmap_base=2 * resolution) for _ in range(3))
    w, centre = mapping.mapping(z, labels, layers=3, w_dim=10), torch.randn(10)
    images, truncated = synthesis.synthesis(w), synthesis.synthesis(centre.lerp(w, 0.7))
    outputs = critic.critic(reals, classes or 1, fused=True, blurred=True)
    parts = {"mapping": mapping, "synthesis": synthesis}
    components = {name: tensorflow_network(part.variables, arguments, {}) for name, part in parts.items()}
    g = tensorflow_network({"lod": torch.tensor(lod), "dlatent_avg": centre}, arguments, components)
    d = tensorflow_network(critic.variables, arguments, {})
    snapshot = read_snapshot(write_pickle(tmp_path / "model.pkl", (g, d, g)))

    model = Model.from_snapshot(snapshot)
    assert_matches(model.forward(z, labels), images)
    assert_matches(model.forward(z, labels, psi=0.7), truncated)
    logits = restore("discriminators", snapshot.discriminator, snapshot.spec)(reals, labels).logits["image"]
    assert_matches(logits, (outputs * labels).sum(1, keepdim=True) if classes else outputs)


@pytest.mark.parametrize("architecture", ["skip", "residual", "plain"])
def test_a_conditional_stylegan2_of_each_architecture(tmp_path, architecture):
    generator = small_generator(("0", "1", "2"), z_dim=6, architecture=architecture, conv_clamp=None)
    variables = tensorflow_variables(generator)
    z, labels, _, arguments = inputs(8, 3)
    model = load(write_pickle(tmp_path / "model.pkl", tensorflow_network(variables, arguments, {})), "cpu")
    assert_matches(model.forward(z, labels), generator(z, labels, noise="const"))


def test_an_ablation_is_refused(tmp_path):
    z, labels, _, arguments = inputs(8, 0)
    (plain := Plain(8)).pggan(z, labels, fused=True)
    network = tensorflow_network(plain.variables, arguments | {"use_pixelnorm": False})
    with pytest.raises(UserError, match="use_pixelnorm"):
        load(write_pickle(tmp_path / "model.pkl", network))


def test_a_discriminator_of_another_design_does_not_prevent_sampling(tmp_path, capsys):
    z, labels, _, arguments = inputs(8, 0)
    (plain := Plain(8)).pggan(z, labels, fused=True)
    g, d = tensorflow_network(plain.variables, arguments), tensorflow_network({}, arguments)
    assert read_snapshot(write_pickle(tmp_path / "model.pkl", (g, d, g))).discriminator is None
    assert "passed over" in capsys.readouterr().err


def test_a_theano_file_is_named(tmp_path):
    network = Instance("network.Network", state={"param_values": []})
    with pytest.raises(UserError, match="Theano"):
        load(write_pickle(tmp_path / "model.pkl", (network, network, network), protocol=2))
