import json

import numpy as np
import pytest
from PIL import Image
from typer import Typer
from typer.testing import CliRunner

from sgan_lightning.cli.data import data
from sgan_lightning.errors import UserError


def run(*arguments):
    app = Typer()
    app.command()(data)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_report_as_json(make_folder, noise):
    files = {"dog/copy.png": noise(0), "dog/wide.png": noise(2, (6, 4), "L"), "dog/[red]bad.png": ""}
    result = run(make_folder("cat/a.png", "cat/b.png", files=files), "--resolution", 8, "--json")
    report = json.loads(result.stdout)
    assert report["images"] == 4
    assert report["sizes"] == {"8x8": 3, "6x4": 1}
    assert report["modes"] == {"RGB": 3, "L": 1}
    assert report["classes"] == {"cat": 2, "dog": 2}
    assert report["duplicates"] == [["cat/a.png", "dog/copy.png"]]
    assert {name: n for name, n in report["changes"].items() if n} == {"cropped": 1, "enlarged": 1}
    assert "dog/[red]bad.png: the file is empty" in result.stderr
    assert np.asarray(Image.open(report["contact_sheet"])).shape == (16, 16, 3)


def test_out_holds_the_images_and_nothing_else(make_folder, inspect, tmp_path):
    folder, out = make_folder("a.png", "a.jpg", "sub/b.png"), tmp_path / "out"
    run(folder, "--resolution", "4,6", "--channels", 1, "--out", out, "--sheet", tmp_path / "sheet.png")
    written = sorted(path.relative_to(out).as_posix() for path in out.rglob("[!.]*.*"))
    assert written == ["a.jpg.png", "a.png.png", "sub/b.png.png"]
    assert (tmp_path / "sheet.png").exists()
    original, _ = inspect(folder, resolution=(4, 6), channels=1)
    assert inspect(out, resolution=(4, 6))[0].fingerprint == original.fingerprint


def test_nothing_is_replaced_unasked_and_overwrite_leaves_no_surplus(make_folder, noise, tmp_path):
    folder, out, sheet = make_folder("a.png", "b.png"), tmp_path / "out", tmp_path / "sheet.png"
    sheet.write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        run(folder, "--sheet", sheet)
    assert sheet.read_text() == "mine"
    run(folder, "--out", out)
    with pytest.raises(UserError, match="--overwrite"):
        run(folder, "--out", out, "--resolution", 4)
    assert Image.open(out / "a.png.png").size == (8, 8)
    (folder / "b.png").unlink()
    run(folder, "--out", out, "--sheet", sheet, "--resolution", 4, "--overwrite")
    assert [Image.open(file).size for file in (sheet, *out.glob("*.png"))] == [(4, 4), (4, 4)]
    (out / "mine.png").write_bytes(noise(9))
    with pytest.raises(UserError, match=r"other images: mine\.png"):
        run(folder, "--out", out, "--overwrite")


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--resolution", "big"], "--resolution: .*integer"),
        (["--resolution", "0"], "--resolution: .*greater than 0"),
        (["--range", "4095"], "--range: got 4095, expected a list"),
        (["--range", "9,1"], "the lower first"),
        (["--fps", "2"], "holds no videos"),
        (["--channels", "2"], "--channels: .*1, 3, 4"),
        (["--resize-filter", "cubic"], "--resize-filter: .*'bicubic'"),
        (["--background", "whyte"], "^data.background 'whyte'"),
        (["--out", "photos/out"], "inside the source"),
        (["--out", ".", "--overwrite"], "holds the source"),
        (["--out", "out", "--sheet", "out/sheet.png"], "mixed in"),
        (["--out", "other"], r"already holds other images: z\.png"),
        (["--sheet", "other/sheet.jpg"], "ends in .png"),
    ],
)
def test_mistakes_are_explained(make_folder, tmp_path, monkeypatch, arguments, message):
    make_folder("z.png", folder="other")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        run(make_folder("a.png"), *arguments)
