import pickle

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from sgan_lightning.data import DataSettings, inspect_images
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import InMemorySource

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2)
LABELS = [0, 2, 1, 0, 2, 2]


def pixels(images):
    return pickle.loads(pickle.dumps(images)).pixels(range(len(images)))


def classes(images):
    return [images.spec.classes[index] for index in images.labels(range(len(images))).argmax(1)]


@pytest.mark.parametrize(
    "array, expected",
    [
        (IMAGES, IMAGES),
        (PLANES, IMAGES),
        (np.asfortranarray(IMAGES), IMAGES),
        (IMAGES / 255, IMAGES),
        (PLANES.astype(np.float32) / 127.5 - 1, IMAGES),
        (IMAGES.astype(">i8"), IMAGES),
        (IMAGES[:3, ..., 0], IMAGES[:3, ..., :1]),
        (IMAGES[..., 0] > 127, (IMAGES[..., :1] > 127) * 255),
    ],
)
@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_arrays_in_any_layout_and_type(tmp_path, inspect, monkeypatch, array, expected, name):
    monkeypatch.setattr("sgan_plugins.sources.arrays.SMALL_BYTES", 2000)
    (np.save if name == "a.npy" else np.savez_compressed)(tmp_path / name, array)
    assert np.array_equal(pixels(inspect(tmp_path / name, cache=False)[0]), expected)


@pytest.mark.parametrize("x, y", [("x_{}", "y_{}"), ("{}_images", "{}_labels")])
def test_an_npz_has_splits_and_labels(tmp_path, inspect, x, y):
    arrays = {x.format("train"): IMAGES[:4], y.format("train"): np.c_[LABELS[:4]]}
    np.savez(
        path := tmp_path / "set.npz", **arrays, **{x.format("test"): IMAGES[4:], y.format("test"): [1, 0]}
    )
    images, report = inspect(path, conditional=True)
    assert np.array_equal(pixels(images), IMAGES[:4])
    assert (classes(images), report.ignored) == (["0", "2", "1", "0"], {"outside train/": 2})
    assert classes(inspect(path, conditional=True, split="test")[0]) == ["1", "0"]


def test_a_folder_with_an_array_for_each_image(make_folder, inspect):
    folder = make_folder(files={"cat/.keep": "", "dog/.keep": ""})
    for name, array in {"cat/0": IMAGES[0], "cat/1": PLANES[1], "dog/2": IMAGES[2:4]}.items():
        np.save(folder / name, array)
    images, _ = inspect(folder, conditional=True)
    assert np.array_equal(pixels(images), IMAGES[:4])
    assert classes(images) == ["cat", "cat", "dog", "dog"]
    assert inspect(make_folder("a.png"))[0].names == ["a.png"]


@pytest.mark.parametrize(
    "shapes, settings, expected",
    [
        ([(1000, 784), (1000, 784), (90, 784)], {}, (2090, 1, "28x28")),
        ([(50, 28, 28), (3, 28, 28)], {}, (53, 1, "28x28")),
        ([(3, 28, 28), (3, 28, 28)], {}, (2, 3, "28x28")),
        ([(64, 64), (64, 64)], {}, (2, 1, "64x64")),
        ([(48, 60), (48, 60)], {}, (2, 1, "60x48")),
        ([(300, 256)], {}, "data.batched"),
        ([(300, 256)], {"batched": True}, (300, 1, "16x16")),
        ([(300, 256)], {"batched": False}, (1, 1, "256x300")),
        ([(1000, 3072)], {}, "data.batched"),
        ([(4, 28, 28), (3, 28, 28)], {}, "data.batched"),
        ([(50, 28, 28), (50, 100)], {}, "data.batched"),
        ([(50, 28, 28), (50, 40)], {}, "a picture or a table"),
    ],
)
def test_a_folders_arrays_are_read_alike_or_refused(make_folder, inspect, shapes, settings, expected):
    folder = make_folder()
    for number, shape in enumerate(shapes):
        np.save(folder / str(number), np.zeros(shape, np.uint8))
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            inspect(folder)
    else:
        images, report = inspect(folder, resolution=4, **settings)
        assert (len(images), images.spec.channels, *report.sizes) == expected


def test_doubtful_arrays_are_refused_with_the_cause(tmp_path, inspect):
    np.savez(tmp_path / "two.npz", scans=IMAGES, masks=IMAGES[..., 0])
    with pytest.raises(UserError, match="one of: scans, masks"):
        inspect(tmp_path / "two.npz")
    assert inspect(tmp_path / "two.npz", image_column="masks")[0].spec.channels == 1
    for array, held in (np.zeros((5, 3072)), r"\[5, 3072\] of float64"), (np.array([{}]), "of object"):
        np.save(tmp_path / "a.npy", array)
        with pytest.raises(UserError, match=f"holds no images.*{held}"):
            inspect(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", IMAGES)
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    with pytest.raises(UserError, match=r"not a whole \.npy"):
        inspect(tmp_path / "a.npy")


def given(value, **settings):
    return inspect_images(DataSettings(source=InMemorySource.of(value), **settings))[0]


def hugging_face():
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["0", "1", "2"]))
    rows = {"image": [Image.fromarray(image) for image in IMAGES[::-1]], "label": LABELS[::-1]}
    return datasets.Dataset.from_dict(rows, features).select([5, 4, 3, 2, 1, 0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: TensorDataset(torch.from_numpy(PLANES) / 127.5 - 1, torch.tensor(LABELS)),
        lambda: [
            {"image": Image.fromarray(image), "label": n} for image, n in zip(IMAGES, LABELS, strict=True)
        ],
        hugging_face,
        lambda: datasets.DatasetDict(
            test=hugging_face().select([0]), train=hugging_face().with_format("torch")
        ),
        lambda: hugging_face().with_transform(
            lambda rows: rows | {"image": list(map(np.array, rows["image"]))}
        ),
    ],
)
def test_data_sets_from_python(make):
    images = given(make(), conditional=True)
    assert np.array_equal(images.pixels(range(6)), IMAGES)
    assert classes(images) == list(map(str, LABELS))


def test_an_array_from_python_is_known_by_its_content():
    array = IMAGES.copy()
    first = given(array)
    assert given(array.copy()).entry == first.entry
    array[5] = 0
    assert not given(array).pixels([5]).any()


def test_objects_that_cannot_serve_are_explained(inspect):
    class Flipping(TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index].flip(2) if torch.rand(()) < 0.5 else self.tensors[0][index]

    with pytest.raises(UserError, match="random transforms"):
        given(Flipping(torch.from_numpy(PLANES)))
    with pytest.raises(UserError, match="cannot be a list_iterator"):
        given(iter([]))
    with pytest.raises(UserError, match=r"Item 0 .* no image, but \[4\]"):
        given(np.zeros((3, 4)))
    with pytest.raises(UserError, match="a run cannot store"):
        inspect("<Python: ndarray>")
