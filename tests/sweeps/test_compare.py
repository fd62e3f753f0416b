import base64
import csv
import io
import json
import math
import re
import shutil
from html.parser import HTMLParser

import pytest
from PIL import Image

from sgan_lightning import compare, train
from sgan_lightning.errors import UserError


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def read_csv(comparison):
    return list(csv.DictReader(comparison.csv_file.read_text(encoding="utf-8-sig").splitlines()))


def ranks(comparison):
    return [
        [
            [(each.group.name, each.kimg, each.mean) for each in part]
            for part in (first.ranked, first.unranked)
        ]
        for first, *_ in comparison.rankings.values()
    ]


def test_seeds_are_averaged_at_equal_kimg_and_unfinished_runs_are_marked(scored, sgan, tmp_path):
    scored(tmp_path / "a_seed-0", [9, 2])
    scored(tmp_path / "a_seed-1", [7, 6], "seed=1", "train.log_every_kimg=0.004")
    scored(tmp_path / "b", [5, 3], "train.batch=12")  # scored at 12 and 24 images
    cut = scored(tmp_path / "c", [0.5], "loss=hinge")
    cut.config_file.write_text(cut.config_file.read_text().replace("  kimg: 0.008", "  kimg: 1"))

    comparison = compare(tmp_path)
    assert ranks(comparison) == [[[("b", 0.016, 3), ("a", 0.016, 4)], [("c", 0.008, 0.5)]]]
    assert [
        (row["kimg"], row["mean"], float(row["deviation"]), row["count"]) for row in read_csv(comparison)[:2]
    ] == [
        ("0.008", "8.0", pytest.approx(math.sqrt(2)), "2"),
        ("0.016", "4.0", pytest.approx(math.sqrt(8)), "2"),
    ]
    assert read_csv(comparison)[-1]["unfinished"] == "1"
    assert {"seed", "loss.name", "train.batch"} <= set(comparison.differences)
    assert not any(key.startswith("generator") for key in comparison.differences)
    assert "unfinished, of 1 kimg" in Page(comparison.page_file).texts
    assert re.search(r"2 +a +0.016 +[\d.]+ +2 +4.00 ± 2.83 +−1.00 ", sgan("compare", tmp_path).out)


def test_protocols_are_ranked_apart_even_within_one_run(scored, tmp_path):
    scored(tmp_path / "a", [5], higher=True)
    scored(tmp_path / "a", [1, 0], higher=True, samples=99)  # the second value is the earlier best model's
    scored(tmp_path / "b", [7], "loss=hinge", higher=True)
    comparison = compare(tmp_path)
    assert list(comparison.measures.values()) == ["fd (protocol 1)", "fd (protocol 2)"]
    assert ranks(comparison) == [[[("b", 0.008, 7), ("a", 0.008, 5)], []], [[("a", 0.016, 1)], []]]


def test_a_score_that_is_not_finite_is_null_and_never_best(scored, tmp_path):
    run = scored(tmp_path / "run", [math.nan, 4, -math.inf])
    for text in (*run.metrics_file.read_text().splitlines(), run.record_file.read_text()):
        json.loads(text, parse_constant=pytest.fail)
    assert [row["fd"] for row in run.rows] == [None, 4, None]
    assert run.record["best"]["kimg"] == 0.016
    assert ranks(compare(tmp_path)) == [[[], [("run", 0.024, None)]]]


def test_other_data_and_a_repeated_seed_are_not_more_seeds(scored, tmp_path):
    run = scored(tmp_path / "a" / "run", [1])
    copy = shutil.copytree(run.path, tmp_path / "b" / "run")
    fewer = scored(tmp_path / "fewer", [2], "seed=1", "data.max_images=20")
    comparison = compare(run, run, copy, fewer, out=tmp_path)
    assert [group.name for group in comparison.groups] == ["run (1)", "run (2)", "fewer"]


def test_names_stay_text_and_the_page_holds_only_generated_images(scored, tmp_path):
    name, classes = "=1+1 <b>[red]&amp;", ["<script>x", '"é&lt;']
    for label in classes:
        (tmp_path / "photos" / label).mkdir(parents=True)
        for shade in range(4):
            Image.new("L", (16, 16), shade).save(tmp_path / "photos" / label / f"private{shade}.png")
    run = scored(tmp_path / name, [1], f"data.source={tmp_path / 'photos'}", "data.conditional=true")
    comparison = compare(run, scored(tmp_path / "other", [2]), out=tmp_path / "out")

    page = Page(comparison.page_file)
    assert {name, *classes, "photos"} <= set(page.texts)
    assert not {"b", "script", "link"} & {tag for tag, _ in page.tags}
    assert read_csv(comparison)[0]["experiment"] == f"'{name}"
    for file in (comparison.page_file, comparison.csv_file):
        assert not any(word in file.read_text("utf-8") for word in (tmp_path.name, "private", "http"))
    first, _ = (attributes["src"] for tag, attributes in page.tags if tag == "img")
    strip = Image.open(io.BytesIO(base64.b64decode(first.removeprefix("data:image/png;base64,"))))
    assert strip.tobytes() == run.load("cpu").grid(range(10), 10).tobytes()


def test_a_run_with_no_score_or_model_yet(base, tmp_path):
    run = train(*base, out=tmp_path / "run")
    shutil.rmtree(run.path / "checkpoints")
    run.model_file.unlink()
    run.metrics_file.write_text('{"kimg": 0.0')
    texts = Page(compare(run, out=tmp_path).page_file).texts
    assert "run has no model to draw from." in texts
    assert any(text.startswith("No run has a score") for text in texts)
    with pytest.raises(UserError, match="not a run folder"):
        compare(run, tmp_path / "typo")


def test_nothing_is_replaced_unasked_but_a_folders_own_comparison(scored, sgan, tmp_path):
    study, report = tmp_path / "study", tmp_path / "report"
    first = scored(study / "a", [1])
    compare(study)
    second = scored(study / "b", [2], "loss=hinge")
    assert len(read_csv(compare(study))) == 2

    page = compare(first, out=report).page_file
    before = page.read_bytes()
    assert "--overwrite" in sgan("compare", second.path, "--out", report, status=1).err
    assert "--overwrite" in sgan("compare", second.path, "--out", study, status=1).err
    assert page.read_bytes() == before
    sgan("compare", second.path, "--out", report, "--overwrite")
    assert page.read_bytes() != before

    (study / "comparison.csv").write_text("experiment,score,my notes")
    sgan("compare", study, status=1)
    assert (study / "comparison.csv").read_text() == "experiment,score,my notes"


def test_a_flattered_score_is_marked_and_not_ranked_beside_another(scored, sgan, tmp_path):
    flattered = scored(tmp_path / "a", [1])
    rows = [json.dumps(row | {"fd/flattered": True}) + "\n" for row in flattered.rows]
    flattered.metrics_file.write_text("".join(rows))
    assert ranks(compare(tmp_path)) == [[[("a", 0.008, 1)], []]]

    scored(tmp_path / "b", [2], "loss=hinge")
    comparison = compare(tmp_path)
    assert ranks(comparison) == [[[("b", 0.008, 2)], [("a", 0.008, 1)]]]
    assert [row["flattered"] for row in read_csv(comparison)] == ["True", "False"]
    assert "extractor used in training" in Page(comparison.page_file).texts
    assert "extractor" in sgan("compare", tmp_path).out
