"""The recipe `encoder`, and projection from its answer."""

from dataclasses import replace

import pytest
import torch
from PIL import Image

from latent.subjects import make_model
from sgan_lightning import info, load, project, resume, train
from sgan_lightning.errors import UserError
from sgan_lightning.latent import encode, latents_of, render
from sgan_lightning.latent.projection.projector import Projector, psnr
from sgan_lightning.models import Model, export, write_dataset
from sgan_lightning.runs.launch import preview
from small import assert_same_training

TINY = {
    "variant": {"trunk": {"model": "test_vit", "size": 32, "pretrained": False}, "width": 8, "samples": 16},
    "train": {"kimg": 0.008},
    "trainer": {"accelerator": "cpu"},
    "wandb": {"mode": "disabled"},
}


def add_encoder(model, folder, *changes):
    if isinstance(model, Model):
        model = export(model, "safetensors", folder / "model.safetensors", overwrite=True)
    return train("encoder", TINY, f"train.init_from={model}", *changes, out=folder / "run")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    torch.manual_seed(0)
    model = make_model("conditional")
    model.generator.mapping.fc0.weight.data[:, : model.generator.z_dim] /= (
        5  # so that its classes look different
    )
    return add_encoder(model, tmp_path_factory.mktemp("encoder"), "variant.samples=400")


def assert_same_model(before, after):
    assert after.fingerprint == before.fingerprint and list(after.networks) == ["encoder"]
    assert torch.equal(*(each.generate(range(3), psi=0.5) for each in (before, after)))


@pytest.mark.parametrize("kind", ["conditional", "growing", "stylegan3"])
def test_the_result_is_the_same_model_with_an_encoder(kind, tmp_path):
    run = add_encoder(model := make_model(kind), tmp_path)
    assert run.finished
    for file in (run, run.checkpoints[-1], export(run, "safetensors", tmp_path / "shared.safetensors")):
        assert_same_model(model, load(file, "cpu"))
    assert str(tmp_path).encode() not in (tmp_path / "shared.safetensors").read_bytes()


def test_an_official_file_gets_an_encoder(shared, tmp_path):
    file = shared / "conformance" / "sg2_cond.pkl"
    run = add_encoder(file, tmp_path)
    assert_same_model(load(file, "cpu"), load(run, "cpu"))
    assert info(run)["origin"]["converted_from"] == "sg2_cond.pkl" and info(run)["networks"] == ["encoder"]


def test_it_finds_a_likeness_and_the_class_of_new_samples(run):
    model = load(run, "cpu")
    targets, found = model.generate(range(30)), encode(model, model.generate(range(30)))
    typical = replace(found, ws=latents_of(model, range(300)).ws.mean(0).expand_as(found.ws))
    assert psnr(render(model, found), targets) > psnr(render(model, typical), targets) + 3
    assert (found.labels == model.labels(range(30))).all(1).sum() >= 27
    assert Image.open(run.samples[-1]).height == 2 * 16


def test_projection_starts_from_it(run, no_vgg):
    model = load(run, "cpu")
    target = model.generate([5])
    (start,), (searched,) = project(model, target, steps=0), project(model, target, steps=20)
    assert torch.equal(start.latent.ws, encode(model, target).ws) and searched.psnr > start.psnr + 3
    assert project(model, target, steps=0, label="cat")[0].label == "cat"
    (in_w,) = project(model, target, steps=2, space="w")
    assert (in_w.latent.ws == in_w.latent.ws[:, :1]).all()
    assert [Projector(each).settings["steps"] for each in (model, Model(model.generator))] == [100, 300]


def test_a_trunk_that_cannot_be_had_costs_only_the_encoder(run, no_vgg, capsys):
    model = load(run, "cpu")
    model.networks["encoder"].settings["trunk"] |= {"pretrained": True, "weights": "lost.safetensors"}
    (found,) = project(model, model.generate([5]), steps=2)
    assert found.psnr > 0 and "without the model's encoder" in capsys.readouterr().err


def test_it_learns_from_real_images_and_resumes_exactly_without_the_model(tmp_path):
    write_dataset(model := make_model("conditional"), tmp_path / "photos", 6)
    arguments = f"data.source={tmp_path / 'photos'}", "data.conditional=true", "train.kimg=0.012"
    whole = add_encoder(model, tmp_path / "whole", *arguments)
    broken = add_encoder(model, tmp_path, *arguments, "train.max_seconds=1e-9")
    (tmp_path / "model.safetensors").unlink()
    assert not broken.finished
    assert_same_training(whole, resume(broken, "train.max_seconds=null"))
    assert load(whole).network("encoder").offsets.weight.any()


def test_it_fine_tunes_as_the_original_would(run):
    tuned = preview(f"train.init_from={run.path}")
    assert (tuned.plugin("variant")[0], tuned.plugin("discriminator")[0]) == ("stylegan2-ada", "stylegan2")


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("pggan", [], "StyleGenerator"),
        ("stylegan2", ["train.init_from=null"], "Name one in train.init_from"),
        ("stylegan2", ["data.resolution=32"], "leave data.resolution"),
        ("stylegan2", ["generator.w_dim=4"], "leave its name and its settings"),
        (
            "stylegan2",
            ["data.source=sample", "data.max_images=4", "data.conditional=true"],
            "not the model's",
        ),
    ],
)
def test_mistakes(kind, changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        add_encoder(make_model(kind), tmp_path, *changes)
    assert not (tmp_path / "run").exists()
