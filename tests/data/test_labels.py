import json
import os
import sys
import unicodedata

import datasets
import pytest

from sgan_lightning.errors import UserError

CLEAN = "file_name,label\na.png,café\nb.png,dog\nsub/c.png,café\n"
NAMES = "a.png", "b.png", "sub/c.png"


@pytest.fixture
def classes_of(make_folder, inspect):
    def read(*names, files=None, pack=str, **settings):
        images, _ = inspect(pack(make_folder(*names, files=files)), conditional=True, **settings)
        return [images.spec.classes[index] for index in images.labels(range(len(images))).argmax(1)]

    return read


@pytest.mark.parametrize(
    "names, expected",
    [
        (["cat/2023/a.png", "cat/b.png", "dog/2023/c.png"], ["cat", "cat", "dog"]),
        (["test/dog/a.png", "train/cat/b.png", "train/dog/c.png"], ["cat", "dog"]),
        (["bus/a.png", "train/b.png"], ["bus", "train"]),
        (["bullet_train/a.png", "test_tube/b.png"], ["bullet_train", "test_tube"]),
    ],
)
def test_class_folders(classes_of, pack, names, expected):
    assert classes_of(*names, pack=pack) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode names")
def test_a_folder_named_in_latin_1_gives_a_class_that_can_be_written(classes_of):
    assert classes_of(os.fsdecode(b"caf\xe9/a.png"), "tea/b.png") == ["café", "tea"]


def test_classes_are_in_natural_order(make_folder, inspect):
    images, report = inspect(make_folder("10/a.png", "2/b.png", "2/c.png"), conditional=True)
    assert images.spec.classes == ("2", "10")
    assert images.labels([0, 1]).tolist() == [[0, 1], [1, 0]]
    assert report.classes == {"2": 2, "10": 1}


@pytest.mark.parametrize(
    "names", [["a.png"], ["cat/a.png"], ["00000/a.png", "00001/b.png"], ["train/a.png", "test/b.png"]]
)
def test_conditioning_without_labels_is_an_error(classes_of, pack, names):
    with pytest.raises(UserError, match="conditional needs labels"):
        classes_of(*names, pack=pack)


def test_an_image_without_a_label_is_named(classes_of):
    with pytest.raises(UserError, match=r"no label in class folders: loose\.png"):
        classes_of("cat/a.png", "dog/b.png", "loose.png")


def test_labels_stay_with_their_images_past_broken_files_and_subsets(make_folder, inspect):
    folder = make_folder(*(f"{n}/a.png" for n in range(9)), files={"0/0.png": "", "broken.png": ""})
    for settings in {}, {"max_images": 6}:
        images, _ = inspect(folder, conditional=True, **settings)
        assert images.labels(range(len(images))).argmax(1).tolist() == [int(n[0]) for n in images.names]


def test_unused_labels_are_mentioned_and_faulty_ones_stop_nothing(make_folder, inspect):
    images, report = inspect(make_folder("cat/a.png", "dog/b.png"))
    assert (images.spec.classes, images.labels([0, 1]).shape) == ((), (2, 0))
    assert "data.conditional=true trains on them" in report.notes[0]
    images, report = inspect(make_folder(files={"dataset.json": "{"}))
    assert len(images) == 2 and "dataset.json" in report.warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My pets,\n,\n" + CLEAN + ",\n",
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("file_name,label", "File Name, Class").replace("dog", ' "dog" '),
        CLEAN.replace("sub/", ".\\sub\\"),
        CLEAN + "b.png,dog\ndeleted.png,bird\n",
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_metadata_as_spreadsheets_save_it(classes_of, pack, text):
    assert classes_of(*NAMES, files={"metadata.csv": text}, pack=pack) == ["café", "dog", "café"]


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN + "a.png,dog\n", "labels a.png both 'café' and 'dog'"),
        (CLEAN.replace("b.png", "B.png"), r"no label in metadata.csv: b.png. Labelled but not found: B.png"),
        (CLEAN.replace("dog", "#N/A"), "no label in metadata.csv: b.png"),
        (CLEAN.replace(".png", ""), "names none of the images"),
        (CLEAN.replace("dog", "dog, large"), "more cells than columns"),
        (CLEAN.replace("dog", '"dog'), "unclosed quote"),
        (CLEAN.replace("label", "animal"), "label_column to one of: file_name, animal"),
        (CLEAN.partition("\n")[2], "needs a header row"),
    ],
)
def test_doubtful_metadata_is_refused_with_the_cause(classes_of, text, message):
    with pytest.raises(UserError, match=message):
        classes_of(*NAMES, files={"metadata.csv": text})


def test_numbers_name_the_same_class_however_a_spreadsheet_formats_them(classes_of):
    files = {"metadata.csv": "file_name;label\na.png;3\nb.png;3.0\nsub/c.png;3,00\n"}
    assert classes_of(*NAMES, files=files) == ["3", "3", "3"]


def test_metadata_columns_are_settings(classes_of):
    files = {"metadata.csv": "shot,label,mood\na.png,cat,calm\nb.png,dog,wild\n"}
    assert classes_of(*NAMES[:2], files=files, image_column="shot", label_column="mood") == ["calm", "wild"]


def test_each_folder_may_have_its_own_metadata(classes_of):
    files = {f"{name}/metadata.csv": f"file_name,label\na.png,{name}s\n" for name in ("x", "y")}
    assert classes_of("x/a.png", "y/a.png", files=files) == ["xs", "ys"]


def test_generated_shards_take_labels_from_their_metadata(classes_of):
    files = {"metadata.csv": "file_name,seed,label\n00000/seed0000.png,0,bag\n00001/seed1000.png,1000,coat\n"}
    assert classes_of("00000/seed0000.png", "00001/seed1000.png", files=files) == ["bag", "coat"]


@pytest.mark.parametrize(
    "labels, expected",
    [
        ([2, 0], [[0, 0, 1], [1, 0, 0]]),
        (["2", 0.0], [[0, 0, 1], [1, 0, 0]]),
        ([[0.5, -1], [0.25, 2]], [[0.5, -1], [0.25, 2]]),
    ],
)
def test_dataset_json_gives_indices_or_vectors(make_folder, inspect, labels, expected):
    text = json.dumps({"labels": list(zip(NAMES, labels, strict=False))})
    images, _ = inspect(make_folder(*NAMES[:2], files={"dataset.json": text}), conditional=True)
    assert images.read([0, 1])[1].tolist() == expected


@pytest.mark.parametrize(
    "labels, message",
    [
        (None, "needs labels"),
        ({"a.png": 0}, "must have the form"),
        ([["a.png", [1]], ["b.png", [1, 2]]], "all of one length"),
        ([["a.png", 0], ["b.png", -1]], "no label in dataset.json: b.png"),
        ([["a.png", 0], ["b.png", 0.5]], "whole numbers"),
        ([["a.png", 0], ["b.png", 10**9]], "the limit is 100,000"),
    ],
)
def test_doubtful_dataset_json_is_refused_with_the_cause(classes_of, labels, message):
    with pytest.raises(UserError, match=message):
        classes_of(*NAMES[:2], files={"dataset.json": json.dumps({"labels": labels})})


def test_label_vectors_have_a_bounded_sample_and_classes_have_none(make_folder, inspect, monkeypatch, capsys):
    monkeypatch.setattr("sgan_lightning.data.image_set.SAMPLED_LABELS", 3)
    names = [f"{index // 3}/{index}.png" for index in range(9)]
    assert inspect(make_folder(*names), conditional=True)[0].label_sample() is None
    text = json.dumps({"labels": [[name, [index, 2 * index]] for index, name in enumerate(names)]})
    images, report = inspect(make_folder(files={"dataset.json": text}), conditional=True)
    report.show()
    assert "Labels: vectors of length 2 from dataset.json" in capsys.readouterr().err
    sample = images.label_sample()
    assert (sample[:, 0] // 3).tolist() == [0, 1, 2]
    assert sample[:, 1].equal(2 * sample[:, 0])


IN_BATCHES = "batch0/a.png", "batch0/b.png", "batch1/c.png"


def jsonl(files="file_name", label="label", values=("cat", "dog", "fox")):
    return "".join(
        json.dumps({files: name, label: value}) + "\n" for name, value in zip(IN_BATCHES, values, strict=True)
    )


@pytest.mark.parametrize(
    "text",
    [jsonl(), jsonl("photo_file_name"), jsonl().replace("\n", "\r\n\r\n").encode("utf-8-sig")],
)
def test_metadata_jsonl_comes_before_folders(classes_of, pack, text):
    assert classes_of(*IN_BATCHES, files={"metadata.jsonl": text}, pack=pack) == ["cat", "dog", "fox"]


def test_metadata_parquet_keeps_its_declared_class_names(make_folder, classes_of):
    features = datasets.Features(
        file_name=datasets.Value("string"), label=datasets.ClassLabel(names=["z", "y"])
    )
    rows = datasets.Dataset.from_dict({"file_name": IN_BATCHES, "label": [1, 0, 1]}, features)
    rows.to_parquet(make_folder() / "metadata.parquet")
    assert classes_of(*IN_BATCHES) == ["y", "z", "y"]


def test_folders_never_stand_in_silently_for_a_column_of_another_name(classes_of):
    files = {"metadata.jsonl": jsonl(label="animal")}
    with pytest.raises(UserError, match="label_column to one of: file_name, animal"):
        classes_of(*IN_BATCHES, files=files)
    assert classes_of(*IN_BATCHES, label_column="animal") == ["cat", "dog", "fox"]
    assert classes_of(*IN_BATCHES, label_column="folders") == ["batch0", "batch0", "batch1"]
    assert classes_of(*IN_BATCHES, files={"metadata.jsonl": jsonl(label="text")})[2] == "batch1"


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("metadata.jsonl", jsonl()[:-5], "Line 3 of metadata.jsonl"),
        ("metadata.jsonl", jsonl("shot"), "image_column to one of: shot, label"),
        ("metadata.jsonl", jsonl(values=["cat", None, "fox"]), "no label in metadata.jsonl: batch0/b.png"),
        ("metadata.jsonl", jsonl(values=["cat", "Cat.", "fox"]), "both 'Cat.' and 'cat'"),
        ("metadata.jsonl", "", "holds no labels. For the folders' names"),
        ("metadata.csv", "file_name,label\n", "holds no labels. For the folders' names"),
        ("metadata.parquet", "<html>", "Cannot read metadata.parquet"),
    ],
)
def test_doubtful_hugging_face_metadata_is_refused_with_the_cause(classes_of, name, text, message):
    with pytest.raises(UserError, match=message):
        classes_of(*IN_BATCHES, files={name: text})
