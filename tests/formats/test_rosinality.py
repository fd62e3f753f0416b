from argparse import Namespace

import pytest
import torch

from conformance import assert_matches
from formats.assembling import small_generator
from sgan_lightning.errors import UserError
from sgan_lightning.models import Model, export, load, read_snapshot, restore
from sgan_plugins.architectures.stylegan2.discriminator import StyleGAN2Discriminator


@pytest.fixture
def model():
    return Model(small_generator(side=16), {"licence": "CC BY-NC 4.0"})


@pytest.fixture
def content(model, tmp_path):
    return torch.load(export(model, "rosinality", tmp_path / "exported.pt"), weights_only=True)


def saved(tmp_path, content, **options):
    torch.save(content, tmp_path / "model.pt", **options)
    return tmp_path / "model.pt"


def test_export_gives_back_an_official_file_tensor_for_tensor(shared, tmp_path):
    original = shared / "conformance" / "rosinality.pt"
    with torch.serialization.safe_globals([Namespace]):
        expected = torch.load(original, weights_only=True)["g_ema"]
    written = torch.load(export(original, "rosinality", tmp_path / "model.pt"), weights_only=True)
    torch.testing.assert_close(written["g_ema"], dict(expected), rtol=0, atol=0)


@pytest.mark.parametrize("zipped", [True, False])
def test_both_of_pytorchs_containers_open(model, content, tmp_path, zipped):
    path = saved(tmp_path, content | {"args": Namespace(size=16)}, _use_new_zipfile_serialization=zipped)
    again = load(path, "cpu")
    assert (again.fingerprint, again.about) == (model.fingerprint, model.about)


def test_an_early_bare_state_dict_gets_fixed_noise_and_a_centre(model, content, tmp_path):
    bare = {f"module.{name}": value for name, value in content["g_ema"].items() if "noises" not in name}
    first, second = (load(saved(tmp_path, bare), "cpu") for _ in range(2))
    assert first.fingerprint == second.fingerprint
    assert torch.equal(first.generate([0], noise="none"), model.generate([0], noise="none"))
    w = model.generator.map(torch.randn(50_000, 8), torch.zeros(50_000, 0))
    assert ((first.generator.mapping.w_avg - w.mean(0)).abs() < 0.05 * w.std(0)).all()


def test_the_discriminator_opens(model, content, tmp_path):
    ours = StyleGAN2Discriminator(model.spec, channel_base=64, channel_max=8, conv_clamp=None)
    places = {"b16.fromrgb": ("convs.0.0", "convs.0.1"), "b4.conv": ("final_conv.0", "final_conv.1")}
    places |= {"b4.fc": ("final_linear.0",) * 2, "b4.out": ("final_linear.1",) * 2}
    for block, at in (("b16", "convs.1"), ("b8", "convs.2")):
        places[f"{block}.conv0"] = f"{at}.conv1.0", f"{at}.conv1.1"
        places[f"{block}.conv1"] = f"{at}.conv2.1", f"{at}.conv2.2"
        places[f"{block}.skip"] = (f"{at}.skip.1",)
    theirs = {}
    for name, value in ours.state_dict().items():
        layer, _, kind = name.rpartition(".")
        theirs[f"{places[layer][kind == 'bias']}.{kind}"] = value.normal_()
    snapshot = read_snapshot(saved(tmp_path, content | {"d": theirs}))
    batch = torch.randn(4, 3, 16, 16), torch.zeros(4, 0)
    opened = restore("discriminators", snapshot.discriminator, snapshot.spec)
    assert_matches(opened(*batch).score, ours(*batch).score)


def test_extra_layers_are_not_dropped_silently(content, tmp_path):
    content["g_ema"]["attention.weight"] = torch.zeros(3)
    with pytest.raises(UserError, match="attention"):
        load(saved(tmp_path, content))


def test_another_mapping_rate_is_folded_into_the_weights(tmp_path):
    model = Model(small_generator(mapping_lr_multiplier=0.1))
    again = load(export(model, "rosinality", tmp_path / "model.pt"), "cpu")
    assert_matches(again.styles(z := torch.randn(4, 8), z[:, :0]), model.styles(z, z[:, :0]))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"conv_clamp": 0.5}, "pixels change"),
        ({"classes": ("a", "b")}, "conditional"),
        ({"architecture": "residual"}, "another architecture"),
        ({"input": "fourier"}, "Fourier input"),
        ({"first_resolution": 8}, "another grid"),
        ({"side": 12}, "12×12"),
    ],
)
def test_a_model_that_the_layout_would_change_is_not_written(tmp_path, settings, cause):
    with pytest.raises(UserError, match=cause):
        export(Model(small_generator(**settings)), "rosinality", tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())
