from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from formats.assembling import small_generator
from sgan_lightning.cli import app
from sgan_lightning.errors import UserError
from sgan_lightning.models import Model, export, write_grid, write_images
from sgan_lightning.models.conditioning import class_weights
from sgan_lightning.models.points import list_points, parse_numbers


@pytest.fixture
def model():
    return Model(small_generator(("cat", "dög 犬")))


@pytest.fixture
def generate(model, tmp_path):
    path = export(model, "safetensors", tmp_path / "model.safetensors")
    return lambda *arguments: CliRunner().invoke(
        app, ["generate", str(path), "--out", str(tmp_path / "out"), "--device", "cpu", *arguments]
    )


def pixels_of(path):
    return torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)


def test_the_command_writes_each_seed_with_its_provenance(model, generate, tmp_path):
    assert generate("--seeds", "0-1,100,1", "--psi", "0.5", "--cutoff", "2", "--class", "1").exit_code == 0
    files = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in files] == ["seed0000.png", "seed0001.png", "seed0100.png"]
    assert torch.equal(pixels_of(files[2]), model.generate([100], label=1, psi=0.5, cutoff=2)[0])
    text = Image.open(files[2]).text
    expected = {
        "synthetic": "true",
        "model": model.fingerprint,
        "seed": "100",
        "psi": "0.5",
        "class": "dög 犬",
    }
    assert expected.items() <= text.items()
    assert "trainedAlgorithmicMedia" in text["XML:com.adobe.xmp"]


def test_the_command_writes_a_grid(model, generate, tmp_path):
    assert generate("--seeds", "4-6,1", "--grid").exit_code == 0
    (path,) = (tmp_path / "out").iterdir()
    assert torch.equal(pixels_of(path)[:, 8:, 8:], model.generate([1])[0])
    assert (path.name, Image.open(path).text["seed"]) == ("grid.png", "4-6,1")


def test_the_command_writes_a_data_set(generate, tmp_path):
    assert generate("--count", "4", "--shares", "cat=25%, 1=75%").exit_code == 0
    labels = [Image.open(path).text["class"] for path in (tmp_path / "out").glob("00000/*.png")]
    assert sorted(labels) == ["cat", *["dög 犬"] * 3]


@pytest.mark.parametrize("noise", ["const", "random", "none"])
def test_an_image_depends_on_its_seed_and_not_on_its_batch(model, noise):
    together = model.generate([21, 5, 37, 6], noise=noise)
    assert torch.equal(together[2], model.generate([37], noise=noise)[0])
    assert torch.equal(together, model.generate([21, 5, 37, 6])) == (noise == "const")


@pytest.mark.parametrize("write", [write_images, write_grid])
@pytest.mark.parametrize("change", ["model", "class", "psi", "noise"])
def test_other_images_are_never_overwritten(model, tmp_path, write, change):
    write(model, tmp_path, [5], label="cat")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    options = {"class": {"label": 1}, "psi": {"psi": 0.7}, "noise": {"noise": "none"}}.get(change, {})
    other = Model(small_generator(model.spec.classes)) if change == "model" else model
    with pytest.raises(UserError, match=f"generated with .*{change} "):
        write(other, tmp_path, range(6), **{"label": "cat"} | options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_file_of_unknown_origin_is_never_overwritten(model, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "seed0000.png")
    with pytest.raises(UserError, match="was not generated here"):
        write_images(model, tmp_path, [0])


def test_the_same_images_are_kept_and_broken_ones_redrawn(model, tmp_path):
    assert write_images(model, tmp_path, range(3)) == 3
    whole = (broken := tmp_path / "seed0001.png").read_bytes()
    broken.write_bytes(whole[:-20])
    assert write_images(model, tmp_path, range(4), psi=1.0) == 2
    assert broken.read_bytes() == whole


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--seeds 5-1", "rising range"),
        ("--seeds 0-4000000000", "use --count"),
        ("--seeds 4294967296", "2^32"),
        ("--class cta", "Did you mean 'cat'? Its classes, numbered from 0 to 1, are: cat, dög 犬."),
        ("--class 2", "are: cat, dög 犬."),
        ("--precision half", "no precision 'half'"),
        ("--captions", "goes with --grid"),
        ("--psi nan", "finite"),
        ("--rotate 10", "Fourier input"),
        ("--translate 0.1", "not a shift"),
        ("--device tpu", "not a device"),
        ("--count 4 --seeds 1", "neither --seeds"),
        ("--shares cat=1", "goes with --count"),
        ("--count 4 --shares cat", "not a list of shares"),
        ("--count 4 --shares cat=-1", "not a list of shares"),
        ("--count 4 --shares cat=0", "not all 0"),
        ("--count 4 --shares cat=1,0=1", "twice"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(generate, tmp_path, arguments, cause):
    error = generate(*arguments.split()).exception
    assert isinstance(error, UserError) and cause in str(error)
    assert not (tmp_path / "out").exists()


def test_what_people_type():
    assert parse_numbers("0-2, 7") == [0, 1, 2, 7]
    classes = "dog", "tench, Tinca tinca"
    assert class_weights(classes, "tench, Tinca tinca=.5, dog = 1.5") == {0: 0.75, 1: 0.25}
    listed = list_points("1:tench, Tinca tinca,2:cat=1,dog=0.5,3,face.npz")
    assert listed == [(1, classes[1]), (2, "cat=1,dog=0.5"), (3, None), Path("face.npz")]


def test_overwrite_replaces_other_pictures(model, generate, tmp_path):
    assert generate("--seeds", "0").exit_code == 0
    assert "--overwrite" in str(generate("--seeds", "0", "--psi", "0.5").exception)
    assert generate("--seeds", "0", "--psi", "0.5", "--overwrite").exit_code == 0
    assert torch.equal(pixels_of(tmp_path / "out/seed0000.png"), model.generate([0], psi=0.5)[0])


def test_a_grid_can_label_its_cells(model, generate, tmp_path):
    assert generate("--seeds", "0,0:1", "--grid", "--captions").exit_code == 0
    sheet = pixels_of(tmp_path / "out/grid.png")
    assert torch.equal(sheet[:, :128:16, 128::16], model.generate([0], label=1)[0])
    first, second = sheet[:, 128:].chunk(2, 2)
    assert first.min() < 100 and second.min() < 100 and not torch.equal(first, second)


def test_a_failed_write_names_its_file_and_leaves_no_part(model, tmp_path, monkeypatch):
    def disk_full(picture, path, *arguments, **options):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", disk_full)
    with pytest.raises(OSError, match=r"seed0003\.png could not be written: No space"):
        write_images(model, tmp_path, [3])
    assert not list(tmp_path.iterdir())
