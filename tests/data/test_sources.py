import os
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from sgan_lightning import registry
from sgan_lightning.data import is_source
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_plugins.sources import archive


def test_every_image_is_used_and_everything_else_is_counted(make_folder, pack, inspect):
    wanted = ["IMG.JPG", "café [1]/a (1).jfif", "my_test_1.png", "train/b.png"]
    hidden = ["._IMG.JPG", "__MACOSX/c.png", "@eaDir/d.jpg"]
    others = {"notes.txt": "hello", "raw.CR2": "", "empty.png": "", "page.jpg": "<html>"}
    images, report = inspect(pack(make_folder(*wanted, *hidden, files=others)))
    assert [name.removeprefix("photos/") for name in images.names] == wanted
    assert report.ignored == {"hidden": 3, ".txt": 1, ".cr2": 1}
    assert {Path(name).name: cause for name, cause in report.skipped.items()} == {
        "empty.png": "the file is empty",
        "page.jpg": "not an image in a known format",
    }


def test_an_empty_or_mostly_unreadable_source_is_an_error(make_folder, pack, inspect):
    with pytest.raises(UserError, match=r"holds no images, only: \.txt \(1\)"):
        inspect(pack(make_folder(files={"notes.txt": ""})))
    with pytest.raises(UserError, match=r"(?s)2 of the 3 images.*b.png: the file is empty"):
        inspect(pack(make_folder("a.png", files={"b.png": "", "c.png": ""})))


@pytest.mark.parametrize("suffix, kind", [("zip", "archives"), ("mp4", "videos"), ("parquet", "tables")])
def test_photos_are_never_outvoted(make_folder, inspect, suffix, kind):
    folder = make_folder("a.png", "b.png", "c.png", files={f"{n}.{suffix}": "" for n in range(2)})
    images, report = inspect(folder)
    assert len(images) == 3 and f"data.kind={kind}" in report.notes[0]
    make_folder(files={f"{n}.{suffix}": "" for n in range(4)})
    with pytest.raises(UserError, match=f"data.kind={kind}"):
        inspect(folder)
    assert len(inspect(folder, kind="images")[0]) == 3


def test_a_split_picks_a_subfolder(make_folder, pack, inspect):
    source = pack(make_folder("train/a.png", "train/b.png", "test/c.png"))
    images, report = inspect(source, split="train")
    assert (len(images), report.ignored) == (2, {"outside train/": 1})
    with pytest.raises(UserError, match="no images in a folder 'val'"):
        inspect(source, split="val")


@pytest.mark.parametrize(
    "train, others",
    [
        (["train/a.png"], ["test/b.png", "val/c.png", "unlabelled/d.png", "preview.png"]),
        (["data/Training/a.png"], ["data/Testing/b.png"]),
        (["cat/train/a.png", "dog/train/b.png"], ["cat/valid/c.png", "dog/test/d.png"]),
        (["trainA/a.png", "trainB/b.png"], ["testA/c.png", "testB/d.png"]),
        (["train2017/a.png"], ["val2017/b.png"]),
        (["seg_train/seg_train/a.png"], ["seg_test/seg_test/b.png"]),
    ],
)
def test_beside_other_splits_only_train_is_used(make_folder, pack, inspect, train, others):
    images, report = inspect(source := pack(make_folder(*train, *others)))
    assert [name.removeprefix("photos/") for name in images.names] == train
    assert report.ignored == {"outside train/": len(others)}
    assert "Only the split 'train'" in report.notes[0]
    assert len(inspect(source, split="all")[0]) == len(train) + len(others)


@pytest.mark.parametrize("resolution", [4, 64])
def test_only_the_very_same_pixels_are_duplicates(make_folder, inspect, resolution):
    pixels = np.full((64, 96, 3), 128, np.uint8)
    folder = make_folder()
    for name in "a.png", "same.bmp":
        Image.fromarray(pixels).save(folder / name)
    Image.fromarray(pixels[:32, :48]).save(folder / "smaller.png")
    pixels[0, 0, 0] += 1  # in the part that is cropped away
    Image.fromarray(pixels).save(folder / "near.png")
    assert inspect(folder, resolution=resolution)[1].duplicates == [["a.png", "same.bmp"]]


def test_the_manuals_source_plugin_works(inspect, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    exec(manual.partition("## Writing a source")[2].split("```")[1].removeprefix("python"), example := {})
    names, load = registry.names, registry.load
    monkeypatch.setattr(registry, "names", lambda group: [*names(group), "discs"])
    monkeypatch.setattr(registry, "load", lambda *key: example["Discs"] if "discs" in key else load(*key))
    images, report = inspect("discs:6", conditional=True)
    assert (images.spec, report.classes) == (
        ImageSpec(1, 32, 32, ("large", "small")),
        {"large": 2, "small": 4},
    )


@pytest.mark.skipif(os.name == "nt", reason="links need privileges on Windows")
def test_links_are_followed_but_not_in_circles(make_folder, inspect):
    folder = make_folder("a.png")
    (folder / "more").symlink_to(make_folder("b.png", folder="elsewhere"))
    (folder / "more" / "back").symlink_to(folder)
    (folder / "gone.png").symlink_to(folder / "nothing.png")
    images, report = inspect(folder)
    assert images.names == ["a.png", "more/b.png"]
    assert list(report.skipped) == ["gone.png"]


def test_a_run_kept_among_the_images_is_not_trained_on(make_folder, inspect):
    images, _ = inspect(make_folder("a.png", "run/samples/0.png", files={"run/config.yaml": ""}))
    assert images.names == ["a.png"]


def test_what_counts_as_a_source(make_folder, inspect, monkeypatch, tmp_path):
    make_folder("a.png")
    monkeypatch.chdir(tmp_path)
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    assert all(map(is_source, ["sample", "photos", "~/photos", "hf://owner/name"]))
    assert not any(map(is_source, ["", "fotos", "photos/a.png", "photos/typo", "gone/a.zip", "owner/name"]))
    assert inspect("~/photos")[0].settings.source == str(tmp_path / "photos")
    with pytest.raises(UserError, match="fotos does not exist"):
        inspect("fotos")
    with pytest.raises(UserError, match="revision does not apply"):
        inspect("photos", revision="main")


def test_names_in_a_zip_stay_relative(noise, inspect, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as file:
        for seed, name in enumerate(["../a.png", "/b.png", "C:\\cats\\c.png", "./d.png", "eXX.png"]):
            file.writestr(name, noise(seed))
    path.write_bytes(path.read_bytes().replace(b"eXX.png", "eé.png".encode()))  # as macOS writes it
    assert inspect(path)[0].names == ["a.png", "b.png", "cats/c.png", "d.png", "eé.png"]


def test_damage_in_a_zip(make_folder, noise, inspect, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as file:
        for seed in range(3):
            file.writestr(f"{seed}.png", noise(seed))
    path.write_bytes(path.read_bytes().replace(noise(1), noise(1)[::-1]))
    assert "damaged in the zip" in inspect(path)[1].skipped["1.png"]
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="not a whole zip"):
        inspect(path)


def test_a_zip_that_expands_too_far_is_refused(inspect, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "HARMLESS_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a.png", bytes(1_000_000))
    with pytest.raises(UserError, match="limit of 250 times"):
        inspect(tmp_path / "a.zip")


@pytest.mark.parametrize("cache", [True, False])
def test_the_messy_folder_gives_the_expected_images(shared, pack, inspect, tmp_path, cache):
    shutil.unpack_archive(shared / "data" / "messy.zip", tmp_path)
    for file in (tmp_path / "photos" / "pngsuite").iterdir():
        # These say that their values are linear, which the expected images pass over.
        file.write_bytes(re.sub(rb"(?s)\0\0\0\x04gAMA.{8}", b"", file.read_bytes(), count=1))
    images, report = inspect(pack(tmp_path / "photos"), resolution=32, cache=cache)
    assert (len(images), len(report.skipped), sum(report.ignored.values())) == (32, 3, 4)
    pixels, _ = pickle.loads(pickle.dumps(images)).read(range(32))
    for name, image in zip(images.names, pixels, strict=True):
        expected = np.asarray(Image.open(tmp_path / "expected" / f"{name.removeprefix('photos/')}.png"), int)
        assert np.abs(image.permute(1, 2, 0).numpy() - expected).mean() <= 4, name


def test_the_official_tools_zips_read_as_in_the_official_code(shared, inspect):
    expected = load_file(shared / "conformance" / "dataset.safetensors")
    pixels, labels = inspect(shared / "conformance" / "dataset.zip", conditional=True)[0].read(range(12))
    assert torch.equal(pixels, expected["dataset.images"])
    assert torch.equal(labels, expected["dataset.labels"])
    grey, _ = inspect(shared / "conformance" / "dataset_gray.zip")
    assert torch.equal(grey.read(range(4))[0], expected["dataset_gray.images"])
