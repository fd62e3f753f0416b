import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from sgan_lightning.data import DataSettings, open_images
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec


@pytest.fixture
def make_table(tmp_path, noise):
    def make(name, rows=3, **columns):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        columns.setdefault("image", [{"bytes": noise(seed), "path": None} for seed in range(rows)])
        pq.write_table(pa.table(columns), path)
        return path

    return make


def test_the_sample(capsys):
    images = open_images(DataSettings(source="sample", conditional=True))
    assert (len(images), images.settings.resolution, images.settings.channels) == (5000, 32, 1)
    pixels, labels = images.read([0])
    assert (pixels.shape, pixels.dtype) == ((1, 1, 32, 32), torch.uint8)
    assert images.spec.classes[labels.argmax()] == "ankle-boot"
    said = capsys.readouterr()
    assert "5,000 grey images of 32×32" in said.err and not said.out


@pytest.mark.parametrize("cache", [True, False])
def test_a_table_equals_a_folder_of_the_same_images(make_table, make_folder, inspect, cache):
    table, _ = inspect(make_table("set [1].parquet", label=["a", "b", "b"]), conditional=True, cache=cache)
    folder, _ = inspect(make_folder("a/0.png", "b/1.png", "b/2.png"), conditional=True)
    assert table.fingerprint == folder.fingerprint
    assert torch.equal(pickle.loads(pickle.dumps(table)).read([2, 0])[0], folder.read([2, 0])[0])


def test_columns_are_settings(make_table, noise, inspect):
    path = make_table("a.parquet", 2, mask=[noise(seed, mode="L") for seed in (7, 8)], size=[10, 2])
    images, _ = inspect(path, image_column="mask", label_column="size", conditional=True)
    assert images.spec == ImageSpec(1, 8, 8, ("2", "10"))
    with pytest.raises(UserError, match=r"image_column to one of: mask, size, image"):
        inspect(path, image_column="picture")
    with pytest.raises(UserError, match=r"label_column to one of: mask, size"):
        inspect(path, conditional=True)


def test_rows_may_refer_to_files_or_be_empty(make_table, make_folder, noise, inspect):
    make_folder("a.png")
    cells = [{"bytes": None, "path": "photos/a.png"}, None, {"bytes": noise(1), "path": "b.png"}]
    images, report = inspect(make_table("a.parquet", image=cells))
    assert images.names == ["00000000", "00000002"]
    assert report.skipped == {"00000001": "the row holds no image"}


def test_a_rewritten_table_is_read_again(make_table, inspect):
    assert [len(inspect(make_table("a.parquet", rows))[0]) for rows in (3, 4)] == [3, 4]


def test_a_file_that_is_not_parquet_is_refused(tmp_path, inspect):
    (tmp_path / "a.parquet").write_text("<html>")
    with pytest.raises(UserError, match="Cannot load"):
        inspect(tmp_path / "a.parquet")


def test_a_copy_of_a_hub_data_set_has_splits(make_table, inspect, tmp_path):
    for name, rows in {"train-0": 3, "test-0": 2, "extra": 1}.items():
        make_table(f"copy/data/{name}.parquet", rows)
    images, report = inspect(tmp_path / "copy")
    assert (len(images), report.ignored) == (3, {"in the split 'test'": 2, "in Parquet files of no split": 1})
    assert len(inspect(tmp_path / "copy", split="test")[0]) == 2
    with pytest.raises(UserError, match="Did you mean 'test'"):
        inspect(tmp_path / "copy", split="tests")
    with pytest.raises(UserError, match="Rename the folder"):
        inspect((tmp_path / "copy").rename(tmp_path / "copy [1]"))


def test_kind_picks_the_tables_of_a_mixed_folder(make_folder, noise, inspect):
    folder = make_folder(*(f"{number}.png" for number in range(5)))
    for name, seeds in {"train": (7, 8), "test": (9,)}.items():
        rows = [{"bytes": noise(seed), "path": None} for seed in seeds]
        pq.write_table(pa.table({"image": rows}), folder / f"{name}.parquet")
    images, report = inspect(folder, kind="tables")
    assert (len(images), report.ignored) == (2, {"in the split 'test'": 1})
