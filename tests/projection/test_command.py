"""`sgan project` and its files."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from latent.subjects import make_model
from sgan_lightning import directions, edit, load
from sgan_lightning.cli import app
from sgan_lightning.data import DataSettings, read_image
from sgan_lightning.errors import UserError
from sgan_lightning.latent import load_latents, render
from sgan_lightning.latent.projection import projector
from sgan_lightning.latent.projection.projector import psnr
from sgan_lightning.models import export, write_images


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = make_model("conditional")
    export(model, "safetensors", "model.safetensors")
    write_images(model, "photos", range(3))
    return model


def run(images, *options):
    arguments = ["project", "model.safetensors", images, "--out", "out", "--steps", "4", *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_saved_latent_redraws_the_saved_picture(model, no_vgg):
    report = json.loads(run("photos", "--json", "--space", "w+"))
    assert report == json.loads(Path("out/errors.json").read_text()) and len(report["images"]) == 3
    for name, errors in report["images"].items():
        drawn, target = (read_image(f"out/{name}.{kind}.png", model.spec) for kind in ("projected", "target"))
        assert torch.equal(render(model, load_latents(f"out/{name}.latent.npz", model))[0], drawn)
        assert errors["psnr"] == psnr(drawn, target) and errors["class"] in model.spec.classes


def test_a_poor_likeness_is_reported_also_when_the_command_is_repeated(model, no_vgg):
    typical = model.generate(range(64)).float().mean((0, 2, 3)) / 127.5 - 1
    Image.new("RGB", (16, 16), tuple(255 * (typical < 0).int().numpy())).save("photos/opposite.png")
    for _ in range(2):
        errors = json.loads(run("photos", "--json"))["images"]
        assert [name for name in errors if "warning" in errors[name]] == ["opposite.png"]
    arguments = ["project", "model.safetensors", "photos", "--out", "out", "--steps", "4"]
    assert "opposite.png: The likeness is poor" in CliRunner().invoke(app, arguments).stderr


def test_a_picture_is_read_as_training_read_its_own(model, no_vgg):
    model.about["config"] = {"data": {"fit": "pad", "background": "red"}}
    export(model, "safetensors", "model.safetensors", overwrite=True)
    exif = Image.Exif()
    exif[0x0112] = 6  # on its side
    Image.effect_noise((60, 30), 50).convert("CMYK").save("[b]old.JPG", exif=exif)
    assert "[b]old.JPG" in run("[b]old.JPG")
    expected = read_image("[b]old.JPG", model.spec, DataSettings(source="", fit="pad", background="red"))
    assert torch.equal(read_image("out/target.png", model.spec), expected)
    assert expected[:, 8, 0].tolist() == [255, 0, 0]
    assert "synthetic" in Image.open("out/projected.png").info
    assert "synthetic" not in Image.open("out/target.png").info


def test_a_tuned_model_edits_its_latent_along_the_originals_directions(model, no_vgg):
    run("photos/seed0000.png", "--tune-steps", "3")
    tuned = load("out/tuned.safetensors")
    (direction,) = directions(model, count=1)
    unmoved = edit(tuned, direction, "out/latent.npz", 0)
    assert torch.equal(render(tuned, unmoved)[0], read_image("out/projected.png", model.spec))
    assert torch.equal(*(each.styles(model.latents([0]), model.labels([0])) for each in (model, tuned)))


def test_a_killed_command_continues(model, no_vgg, monkeypatch):
    run("photos")
    for path in [*Path("out").glob("seed0002*"), Path("out/seed0001.png.projected.png")]:
        path.unlink()
    searched, search = [], projector.search

    def counted(model, loss, *arguments, **options):
        searched.append(len(loss.targets))
        return search(model, loss, *arguments, **options)

    monkeypatch.setattr(projector, "search", counted)
    assert len(json.loads(run("photos", "--json"))["images"]) == 3
    assert searched == [1] and len(list(Path("out").glob("*.projected.png"))) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos/seed0001.png"], "already exists"),
        (["photos/seed0000.png", "--space", "w+"], "already exists"),
        (["photos"], "already exists"),
        (["out/projected.png", "--overwrite"], "itself"),
        (["photos", "--out", "photos/out"], "inside the images"),
        (["photos", "--out", "model.safetensors"], "is a file"),
        (["nowhere/cat.jpg"], "No such file"),
        (["model.safetensors"], "not an image"),
    ],
)
def test_mistakes_lose_nothing(model, no_vgg, arguments, message):
    run("photos/seed0000.png")
    before = snapshot()
    with pytest.raises(UserError, match=message):
        run(*arguments)
    assert snapshot() == before


def test_a_second_run_keeps_retouched_pictures(model, no_vgg):
    run("photos")
    for kind in ("projected", "target"):
        Path(f"out/seed0000.png.{kind}.png").write_text("retouched")
    before = snapshot()
    run("photos")
    assert snapshot() == before
    Path("out/sheet.png").write_text("mine")
    with pytest.raises(UserError, match="already exists"):
        run("photos")


def test_a_second_run_drops_nothing_from_the_report(model, no_vgg):
    run("photos", "--attribute")
    with pytest.raises(UserError, match="verdicts"):
        run("photos")
    Path("photos/seed0002.png").unlink()
    with pytest.raises(UserError, match=r"errors of .*seed0002"):
        run("photos", "--attribute")
    Path("out/errors.json").rename("out/earlier.json")
    assert len(json.loads(run("photos", "--json"))["images"]) == 2


def test_overwriting_on_request(model, no_vgg):
    run("photos/seed0000.png")
    assert list(json.loads(run("photos/seed0001.png", "--overwrite", "--json"))["images"]) == ["seed0001.png"]
    assert torch.equal(read_image("out/target.png", model.spec), model.generate([1])[0])


def test_overwriting_removes_the_earlier_projections_and_nothing_else(model, no_vgg):
    run("photos", "--tune-steps", "1")
    Image.new("L", (4, 4)).save("out/seed0001.png.projected.png")
    Path("out/mine.latent.npz").write_bytes(Path("out/seed0000.png.latent.npz").read_bytes())
    run("photos/seed0000.png", "--overwrite")
    own = {"latent.npz", "projected.png", "target.png", "errors.json", "sheet.png"}
    assert {path.name for path in Path("out").iterdir()} == own | {
        "mine.latent.npz",
        "seed0001.png.projected.png",
    }
    run("photos", "--overwrite")
    assert not Path("out/latent.npz").exists()


@pytest.mark.slow
def test_with_vgg_a_models_own_images_come_back(model):
    report = json.loads(run("photos", "--json", "--steps", "160"))
    assert all(errors["psnr"] > 30 and errors["lpips"] < 0.01 for errors in report["images"].values())


@pytest.mark.parametrize(
    "command", [["project", "photos"], ["directions", "--method", "text", "--attribute", "a cat"]]
)
def test_an_error_about_weights_names_the_option(model, command):
    arguments = [command[0], "model.safetensors", *command[1:], "--weights", "lost.pt", "--out", "out"]
    with pytest.raises(UserError, match=r"weights at lost\.pt.* give its path in --weights\.$"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
