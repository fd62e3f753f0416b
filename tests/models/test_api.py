"""The Python functions take what the commands take."""

import json

import pytest
import torch
from typer.testing import CliRunner

from latent.subjects import NARROW, assert_same_pixels, make_model
from sgan_lightning import edit, generate, info, interpolate, load, mix
from sgan_lightning.cli import app
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming
from sgan_lightning.images import to_bytes
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.latent import Direction, latents_of
from sgan_lightning.models import Model
from sgan_lightning.training import GANModule
from sgan_plugins.architectures.stylegan3.generator import StyleGAN3Generator

RUN = "tests/released/v1/fast"


@pytest.fixture
def model():
    return make_model("conditional")


def test_generate_takes_text_files_and_latents_in_any_order(model, tmp_path):
    path = latents_of(model, [8, 9]).save(tmp_path / "a.npz")
    drawn = model.generate(["7:owl", str(path), "1-2", latents_of(model, [5])])
    assert_same_pixels(drawn, model.generate([7, 8, 9, 1, 2, 5], label=["owl", *[None] * 5]))
    assert torch.equal(model.generate(torch.tensor([7]), label=torch.tensor(2)), drawn[:1])


def test_generate_takes_z_and_w(model):
    options = {"psi": 0.5, "layers": "coarse", "label": ["owl", "cat"]}
    latents, expected = latents_of(model, [3, 4], **options), model.generate([3, 4], **options)
    assert_same_pixels(model.generate(latents.z, **options), expected)
    assert_same_pixels(model.generate(latents.ws.double().numpy()), expected)
    assert_same_pixels(model.generate(latents_of(model, [3]).ws[:, :1]), model.generate([3]))
    with pytest.raises(UserError, match=r"shape is \[2, 5\]"):
        model.generate(torch.zeros(2, 5))


@pytest.mark.parametrize("label", [{"cat": 3, "owl": 1}, "cat=75%,2=25%", [0.75, 0, 0.25], "0.75,0,0.25"])
def test_generate_takes_a_mix_of_classes(model, label):
    expected = model.forward(model.latents([1, 2, 3]), torch.tensor([[0.75, 0, 0.25]] * 3))
    assert_same_pixels(model.generate([1, 2, 3], label=label), to_bytes(expected))


def test_too_few_labels_are_explained(model):
    with pytest.raises(UserError, match="one for each of the 3 images, not 2"):
        model.generate(range(3), label=["cat", "dog"])


def test_load_copies_a_modules_average(request):
    (checkpoint,) = (request.config.rootpath / RUN).glob("checkpoints/*.ckpt")
    module = GANModule.load_from_checkpoint(checkpoint)
    model = load(module, "cpu")
    next(module.average.parameters()).data += 1
    assert torch.equal(model.generate(range(4)), load(checkpoint, "cpu").generate(range(4)))


def test_only_a_generator_that_follows_rotation_is_rotated():
    with pytest.raises(UserError, match="StyleGAN3-R"):
        make_model("stylegan3").generate([0], rotate=25)
    settings = {"w_dim": 8, "layers": 3, "kernel": 1, "radial_filters": True, **NARROW}
    model = Model(StyleGAN3Generator(ImageSpec(3, 16, 16), **settings).eval())
    turned = model.generate([0]).rot90(1, (2, 3))
    assert_same_pixels(model.generate([0], rotate=90), turned)


def test_info_describes_a_run(request):
    run = request.config.rootpath / RUN
    found = json.loads(CliRunner().invoke(app, ["info", str(run), "--json"]).stdout)
    assert found == info(run) and found["classes"] == list(load(run).spec.classes)
    assert found["size"] == {"width": 16, "height": 16, "channels": 1} and found["latent"]["w_dim"] == 8
    assert found["training"] == {"variant": "fast", "data": "sample", "images": 22, "kimg": 0.016, "batch": 4}
    text = CliRunner().invoke(app, ["info", str(run)]).stdout
    assert f"0 {found['classes'][0]}, 1 " in text and "kimg 0.016" in text


@pytest.mark.parametrize("name", ["a.png", "a.gif", "frame000000.png", "before-after.png"])
def test_a_second_command_with_the_same_out_is_refused(model, tmp_path, name):
    direction = Direction(name="a", vector=torch.ones(8), model=model.fingerprint)
    with claiming([tmp_path / name], overwrite=False), pytest.raises(UserError, match="Another command"):
        {
            "a.png": lambda: mix(model, out=tmp_path / name),
            "a.gif": lambda: interpolate(model, out=tmp_path / name),
            "frame000000.png": lambda: interpolate(model, out=tmp_path),
            "before-after.png": lambda: edit(model, direction, out=tmp_path),
        }[name]()


@pytest.mark.parametrize("grid", [False, True])
def test_a_picture_that_another_command_wrote_meanwhile_is_kept(model, tmp_path, grid):
    other, synthesize = model.copy(), model.generator.synthesize

    def overtaken(*arguments, **options):
        generate(other, [0], out=tmp_path, grid=grid, label="dog")
        return synthesize(*arguments, **options)

    model.generator.synthesize = overtaken
    with pytest.raises(UserError, match="Another command"):
        generate(model, [0], out=tmp_path, grid=grid, label="cat")
    assert generate(other, [0], out=tmp_path, grid=grid, label="dog") == (0, 1)
