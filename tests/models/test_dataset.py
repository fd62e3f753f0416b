import csv
from collections import Counter
from itertools import islice

import pytest
import torch
from filelock import FileLock
from PIL import Image

from formats.assembling import small_generator
from sgan_lightning.data import DataSettings, open_images
from sgan_lightning.errors import UserError
from sgan_lightning.models import Model, dataset, write_dataset
from sgan_lightning.models.conditioning import class_weights
from sgan_lightning.models.dataset import class_order


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(dataset, "SHARD_IMAGES", 8)


@pytest.fixture
def model():
    return Model(small_generator(("cat", "dog", "owl")))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "classes", [("dog", 'a, "b"', "犬"), ("=1+1", "@home", "-5", "+a", "'quoted", "7"), ("1", "0", "10")]
)
def test_it_is_safe_in_a_spreadsheet_and_reads_back_as_a_source(tmp_path, classes):
    model = Model(small_generator(classes))
    write_dataset(model, tmp_path, 18, psi=0.7)
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == ["00000", "00001", "00002"]
    with (tmp_path / "metadata.csv").open(encoding="utf-8", newline="") as file:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)

    images = open_images(DataSettings(source=str(tmp_path), conditional=True, resolution=8))
    pixels, labels = images.read(list(range(len(images))))
    assert [images.spec.classes[index] for index in labels.argmax(1)] == list(classes) * (18 // len(classes))
    assert torch.equal(pixels, model.generate(range(18), psi=0.7))


def test_an_unconditional_set_reads_back_without_classes(tmp_path):
    write_dataset(Model(small_generator()), tmp_path, 10)
    images = open_images(DataSettings(source=str(tmp_path), resolution=8))
    assert (len(images), images.spec.classes) == (10, ())


def test_shares_hold_wherever_the_set_is_cut(model):
    shares = class_weights(model.spec.classes, {"cat": 0.7, "owl": 0.1, 1: 0.2})
    order = list(islice(class_order(shares), 1000))
    assert Counter(order) == {0: 700, 1: 200, 2: 100}
    for count in range(1, 100):
        assert all(abs(order[:count].count(index) - count * share) <= 1 for index, share in shares.items())


def test_an_interrupted_set_continues_to_the_same_bytes(model, tmp_path, monkeypatch):
    shares = {"cat": 3, "owl": 1}
    write_dataset(model, tmp_path / "unbroken", 30, shares=shares)
    write_dataset(model, tmp_path / "broken", 5, shares=shares)
    save = Image.Image.save

    def fail_within_a_file(picture, path, *arguments, **options):
        save(picture, path, *arguments, **options)
        if "seed00000019" in path.name:
            path.write_bytes(path.read_bytes()[:30])
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Image.Image, "save", fail_within_a_file)
        write_dataset(model, tmp_path / "broken", 30, shares=shares)
    assert not list(tmp_path.glob("broken/*/seed00000019.png"))
    whole = len(open_images(DataSettings(source=str(tmp_path / "broken"), conditional=True)))
    assert 19 <= whole < 30  # later files may have been under way
    assert write_dataset(model, tmp_path / "broken", 30, shares={"owl": 0.25, "cat": 0.75}) == 30 - whole
    assert contents(tmp_path / "broken") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"psi": 0.5}, "psi 1.0, not 0.5"), ({"shares": {"cat": 1}}, "shares"), ({"count": 3}, "more than 3")],
)
def test_another_set_is_not_mixed_in(model, tmp_path, change, cause):
    write_dataset(model, tmp_path, 6)
    before = contents(tmp_path)
    with pytest.raises(UserError, match=cause):
        write_dataset(model, tmp_path, **{"count": 12} | change)
    with pytest.raises(UserError, match="generated with model"):
        write_dataset(Model(small_generator(model.spec.classes)), tmp_path, 12)
    assert contents(tmp_path) == before


def test_a_folder_in_other_use_is_refused(model, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another process"):
        write_dataset(model, tmp_path, 3)
    (tmp_path / "metadata.csv").write_text("mine")
    with pytest.raises(UserError, match="other files"):
        write_dataset(model, tmp_path, 3)
