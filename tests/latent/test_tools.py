"""`sgan mix`, `interpolate`, `directions` and `edit`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from latent.subjects import KINDS, assert_same_pixels, make_model
from sgan_lightning import directions, edit, images, interpolate, mix
from sgan_lightning.cli import app
from sgan_lightning.errors import UserError
from sgan_lightning.latent import contact_sheet, latents_of, load_latents, render
from sgan_lightning.models import export, load


@pytest.fixture
def model():
    return make_model("conditional")


@pytest.fixture
def sgan(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export(model, "safetensors", "model.safetensors")
    latents_of(model, [9]).save("photo.npz")

    def run(line):
        command, *arguments = line.split()
        return (
            CliRunner().invoke(app, [command, "model.safetensors", *arguments, "--device", "cpu"]).exception
        )

    return run


def cell(picture, spec, row=0, column=0):
    pixels = torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1)
    return pixels.split(spec.height, 1)[row].split(spec.width, 2)[column]


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_a_cell_has_its_columns_layers_and_the_rest_from_its_row(kind):
    model = make_model(kind)
    grid, ws = mix(model, [0, 1], [2, 3, 4], layers=0), latents_of(model, [1, 4]).ws
    expected = model.synthesize(torch.cat([ws[1:, :1], ws[:1, 1:]], 1))
    assert_same_pixels(cell(grid, model.spec, 2, 3), images.to_bytes(expected[0]))
    assert_same_pixels(cell(grid, model.spec, 2, 0), model.generate([1])[0])
    assert_same_pixels(cell(grid, model.spec, 0, 3), model.generate([4])[0])


@pytest.mark.parametrize(
    "name", ["sg2_cond.pkl", "sg2_tf.pkl", "sg3_r.pkl", "xl_superres.pkl", "rosinality.pt"]
)
def test_imported_models_take_every_tool(shared, name, tmp_path):
    model = load(shared / "conformance" / name, "cpu")
    assert not model.estimates_centres()
    assert_same_pixels(cell(mix(model, 0, 1, layers="all"), model.spec, 1, 1), model.generate([1])[0])
    assert Image.open(interpolate(model, [0, 1], fps=0.5, out=tmp_path / "a.gif")).n_frames == 2
    for method in ("ganspace", "sefa"):
        (found,) = directions(model, method, count=1, samples=100)
        assert not torch.equal(render(model, edit(model, found, 0)), model.generate([0]))


def test_mixing_needs_w():
    with pytest.raises(UserError, match="no W space"):
        mix(make_model("pggan"))


def test_a_contact_sheet_takes_a_directions_file(model, tmp_path):
    (found,) = directions(model, count=1, samples=100)
    assert contact_sheet(model, found.save(tmp_path / "a.npz"), 0) == contact_sheet(model, found, 0)


def test_seeds_and_files_keep_their_order(model, sgan):
    assert sgan("mix --rows 0 --columns 1-2,photo.npz,3 --out mixed") is None
    assert_same_pixels(cell(Image.open("mixed/mix.png"), model.spec, 0, 3), model.generate([9])[0])
    assert sgan("interpolate --latents photo.npz --seeds 1 --fps 2 --out walk.gif") is None
    assert Image.open("walk.gif").n_frames == 8


def test_an_edit_and_its_opposite_give_the_photograph_back(model, sgan):
    assert sgan("directions --count 2 --out found") is None
    names = {"ganspace.png", "ganspace00.npz", "ganspace00.png", "ganspace01.npz", "ganspace01.png"}
    assert {path.name for path in Path("found").iterdir()} == names
    assert sgan("edit found/ganspace00.npz --latents photo.npz --layers coarse --out there") is None
    there = cell(Image.open("there/edited0000.png"), model.spec)
    assert_same_pixels(there, render(model, load_latents("there/edited.npz", model))[0])
    assert (there.int() - model.generate([9])[0]).abs().max() > 10
    back = "edit found/ganspace00.npz --latents there/edited.npz --layers coarse --strength -2 --out back"
    assert sgan(back) is None
    assert_same_pixels(cell(Image.open("back/edited0000.png"), model.spec), model.generate([9])[0])


@pytest.mark.parametrize(
    "line",
    [
        "mix --out a.png",
        "interpolate --fps 1 --out a.mp4",
        "directions --count 1 --out a",
        "edit d/w001.npz --out a",
    ],
)
def test_nothing_is_replaced_unasked(sgan, line):
    assert sgan("directions --method dimensions --dimensions 1 --seeds 0 --out d") is None
    assert sgan(line) is None
    assert "--overwrite" in str(sgan(line))
    assert sgan(f"{line} --overwrite") is None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mix --layers 9 --out out", "no layers '9'"),
        ("mix --rows 0-99999 --out out", "from 1 to 10,000"),
        ("mix --rows lost.npz --out out", "no file lost.npz"),
        ("mix --rows model.safetensors --out out", "holds no latents"),
        ("mix --rows lost.png --out out", "no file lost.png"),
        ("mix --rows . --out out", "is a folder"),
        ("mix --out photo.npz/a.png --overwrite", "photo.npz is a file"),
        ("interpolate --out photo.npz/a.gif", "photo.npz is a file"),
        ("directions --out photo.npz", "photo.npz is a file"),
        ("interpolate --seeds 1,photo.npz --space z --psi 0.5 --out out.gif", "would miss a latent"),
        ("mix --out out.jpg", "end in .png"),
        ("interpolate --out out.avi", ".gif, .mp4, .webm"),
        ("interpolate --seeds 1 --out out.gif", "two or more"),
        ("interpolate --seeds 0-8 --grid 2x2 --out out.gif", "not 9"),
        ("interpolate --grid 4 --out out.gif", "not a grid"),
        ("interpolate --fps 60 --out out.gif", "up to 50"),
        ("interpolate --seconds nan --out out.gif", "frames"),
        ("interpolate --scale 1000 --out out.mp4", "4096"),
        ("directions --method pca --out out", "no method"),
        ("directions --attribute cat --out out", "--method interfacegan"),
        ("directions --method interfacegan --out out", "needs an attribute"),
        ("directions --method interfacegan --attribute cta --out out", "Did you mean 'cat'"),
        ("directions --method interfacegan --attribute 0 --classifier photo.npz --out out", "ONNX file"),
        ("directions --method dimensions --dimensions 8 --out out", "from 0 to 7"),
        ("edit photo.npz --out out", "holds no direction"),
        ("drag --move 1,2 --out out", "not a move"),
        ("drag --move 1,2:3,-4 --out out", "3,-4 is outside the image"),
        ("interpolate --seeds 7:cat,7:fox --out out", "no class 'fox'"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(sgan, line, cause):
    error = sgan(line)
    assert isinstance(error, UserError) and cause in str(error)
    assert not list(Path().glob("out*"))


def test_overwriting_removes_the_earlier_jobs_surplus_and_nothing_else(sgan):
    assert sgan("directions --count 3 --seeds 0 --out a") is None
    assert sgan("directions --method sefa --count 2 --seeds 0 --out a") is None
    assert sgan("edit a/sefa00.npz --seeds 0-3 --out a") is None
    Path("a/ganspace02.npz").rename("a/ganspace07.npz")
    Image.new("L", (4, 4)).save("a/edited0003.png")
    before = {path.name for path in Path("a").iterdir()}
    assert sgan("directions --count 1 --seeds 0 --out a --overwrite") is None
    assert sgan("edit a/sefa00.npz --seeds 0 --out a --overwrite") is None
    removed = before - {path.name for path in Path("a").iterdir()}
    assert removed == {"ganspace01.npz", "ganspace01.png", "edited0001.png", "edited0002.png"}


def test_drag_blend_and_generate_chain_on_the_command_line(model, sgan):
    assert sgan("drag --seeds 7:owl --move 4,4:9,9 --move 12,3:12,3 --steps 2 --out moved") is None
    assert sgan("blend model.safetensors --layers fine --out blend.safetensors") is None
    assert load("blend.safetensors").fingerprint == model.fingerprint
    assert sgan("generate --seeds moved/dragged.npz --out drawn") is None
    assert Image.open("drawn/dragged.png").tobytes() == Image.open("moved/dragged.png").tobytes()
