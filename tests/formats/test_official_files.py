"""Every official checkpoint, from the file to the pixels."""

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from conformance import assert_matches, read_vectors
from sgan_lightning.cli import app
from sgan_lightning.models import Model, export, load, read_snapshot, restore
from sgan_lightning.models.options import DrawOptions
from sgan_lightning.models.pickles import PickledModule, read_pickle

WITH_DISCRIMINATOR = ["sg2_ada", "sg2_resnet", "sg2_cond", "sg2_tf", "sg3_t", "sg3_r"]
PICKLES = [*WITH_DISCRIMINATOR, "xl_stem", "xl_superres"]


def official(shared, name):
    return shared / "conformance" / (f"{name}.pt" if name == "rosinality" else f"{name}.pkl")


@pytest.mark.parametrize("name", PICKLES)
def test_the_command_reproduces_the_official_pixels(shared, tmp_path, name):
    vectors, about = read_vectors(shared, name)
    label = about["params"]["seed_class"]
    arguments = ["generate", str(official(shared, name)), "--seeds", "0-3", "--out", str(tmp_path)]
    result = CliRunner().invoke(app, arguments + ([] if label is None else ["--class", str(label)]))
    assert result.exit_code == 0, result.exception
    for seed, expected in enumerate(vectors["seed_images"].numpy()):
        pixels = np.atleast_3d(Image.open(tmp_path / f"seed{seed:04d}.png"))
        assert np.abs(pixels.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("name", [*PICKLES, "rosinality"])
def test_both_generators_and_truncation_match(shared, name):
    vectors, about = read_vectors(shared, name)
    z, labels = vectors["z"], vectors.get("c", vectors["z"][:, :0])
    model, snapshot = load(official(shared, name), "cpu"), read_snapshot(official(shared, name))
    assert_matches(model.forward(z, labels), vectors["img"])
    trained = restore("generators", snapshot.training_generator, snapshot.spec)
    assert_matches(trained(z[:1], labels[:1], noise="const"), vectors["img_G"])
    if "w_avg" in vectors:  # not in the file, so ours is an estimate
        model.generator.mapping.w_avg.copy_(vectors["w_avg"].flatten())
    assert_matches(model.forward(z, labels, psi=0.7, cutoff=about["params"]["cutoff"]), vectors["img_trunc"])
    assert "non-commercial" in snapshot.about["licence"]


@pytest.mark.parametrize("name", WITH_DISCRIMINATOR)
def test_the_discriminator_matches(shared, name):
    vectors, _ = read_vectors(shared, name)
    snapshot = read_snapshot(official(shared, name))
    discriminator = restore("discriminators", snapshot.discriminator, snapshot.spec)
    assert_matches(discriminator(vectors["real"], vectors["real_c"]).logits["image"], vectors["logits"])


@pytest.mark.parametrize("name", ["sg3_r", "xl_superres"])
def test_translation_and_rotation_match(shared, name):
    vectors, about = read_vectors(shared, name)
    model, params = load(official(shared, name), "cpu"), about["params"]
    motion = {"translate": params["translate"], "rotate": params["rotate_degrees"]}
    with DrawOptions(**motion).moving(model):
        moved = model.generate([0])
    if name == "sg3_r":  # the only one that users may rotate
        assert torch.equal(model.generate([0], **motion), moved)
    assert not torch.equal(moved, model.generate([0]))
    model.generator.input_transform.copy_(vectors["transform"])
    assert (moved.int() - model.generate([0])).abs().max() <= 1


@pytest.mark.parametrize("name", ["sg2_cond", "sg2_tf", "sg3_r", "xl_superres", "rosinality"])
def test_safetensors_keeps_the_model_and_its_licence(shared, tmp_path, name):
    before = load(official(shared, name), "cpu")
    after = load(export(official(shared, name), "safetensors", tmp_path / "model.safetensors"), "cpu")
    assert torch.equal(after.generate([0]), before.generate([0]))
    assert after.fingerprint == before.fingerprint
    assert after.about == before.about | {"converted_from": official(shared, name).name}


@pytest.mark.parametrize("case", ["tall-pkl", "tall-stylegan3-pkl", "state-dict-pt"])
def test_the_files_of_forks_give_their_own_pixels(shared, case):
    (path,) = (shared / "cases" / case).glob("model.p*")
    pixels = load(path, "cpu").generate([0], psi=0.7)[0].permute(1, 2, 0).numpy()
    assert np.abs(pixels.astype(int) - np.asarray(Image.open(path.with_name("expected.png")))).max() <= 1


@pytest.mark.parametrize("case", ["xl-dill", "xl-radial-head"])
def test_both_head_layouts_of_stylegan_xls_trainer_match(shared, case):
    model = load(shared / "cases" / case / "model.pkl", "cpu")
    expected = torch.from_numpy(np.load(shared / "cases" / case / "expected.npy"))
    assert_matches(model.forward(model.latents([0]), model.labels([0], 0)), expected.view(1, 3, 32, 32))


@pytest.mark.parametrize("name", ["sg2_ada", "sg3_t", "sg3_r", "tall-stylegan3-pkl"])
def test_an_official_state_dict_gives_its_pickles_network(shared, tmp_path, name):
    path = shared / "cases" / name / "model.pkl" if "-" in name else official(shared, name)
    torch.save(PickledModule.of(read_pickle(path)["G_ema"]).state_dict(), tmp_path / "model.pt")
    whole = read_snapshot(path)
    whole.generator.settings["conv_clamp"] = 256  # which a state dict does not record
    assert torch.equal(
        load(tmp_path / "model.pt", "cpu").generate([0]), Model.from_snapshot(whole).generate([0])
    )
