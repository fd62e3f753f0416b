import io
import json
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml
from PIL import Image

from sgan_lightning.cli import app, main
from sgan_lightning.runs import Run
from small import tiny


@pytest.fixture
def sgan(monkeypatch, capsys):
    def sgan(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["sgan", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return sgan


def test_help_does_not_import_torch():
    code = "import sys; from sgan_lightning.cli import app; app(['--help'], standalone_mode=False); "
    result = subprocess.run(
        [sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"], capture_output=True
    )
    assert result.returncode == 0
    text = " ".join(result.stdout.decode().split())
    assert "Use a model: studio" in text and "Examples: sgan generate demo" in text
    for command in app.registered_commands:
        assert " ".join(command.callback.__doc__.partition("\n\n")[0].split()) in text


def test_train_stop_resume_generate(sgan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stopped = sgan("train", *tiny(), "train.max_seconds=1e-9", status=75)
    (run,) = (tmp_path / "runs").iterdir()
    assert "sgan resume runs" in stopped.err
    assert "Finished" in sgan("resume", run, "train.max_seconds=null").err
    sgan("generate", run, "--seeds", "0-1,100", "--out", "images")
    assert sorted(path.name for path in tmp_path.glob("images/*.png")) == [
        f"seed{n:04d}.png" for n in (0, 1, 100)
    ]


def test_a_time_limit_is_not_inherited_by_mistake(sgan, tmp_path):
    sgan("train", *tiny(), "train.max_seconds=1e-9", "--out", tmp_path, status=75)
    sgan("train", *tiny(), "--out", tmp_path)


def test_config_prints_the_whole_experiment(sgan):
    config = yaml.safe_load(sgan("config", "stylegan2-ada", "data.resolution=256").out)
    assert (config["train"]["batch"], config["augmentations"]["ada"]["max_p"]) == (16, 0.8)


def test_plugins(sgan):
    assert "nonsaturating" in sgan("plugins").out
    assert "quickstart" in [entry["name"] for entry in json.loads(sgan("plugins", "--json").out)["configs"]]
    assert "interval: 16" in sgan("plugins", "r1").out
    assert json.loads(sgan("plugins", "r1", "--json").out)[0]["settings"]["gamma"]["default"] == "auto"


@pytest.mark.parametrize("flags", [[], ["--reference"]])
def test_benchmark(sgan, flags):
    result = json.loads(sgan("benchmark", *tiny(), "--steps", "1", "--json", *flags).out)
    assert result["seconds_per_step"].keys() == {"generator", "path_length", "discriminator", "r1", "other"}
    assert result["train_images_per_s"] == pytest.approx(4 / sum(result["seconds_per_step"].values()))
    assert result["generate_images_per_s"] > 0
    achieved = result["gflop_per_image"] * result["train_images_per_s"]
    assert 0 < achieved == pytest.approx(result["share_of_peak"] * result["peak_gflop_per_s"])
    assert 0 <= result["memory_above_imports_mb"] < result["peak_memory_mb"]


def test_download_fills_the_cache(sgan, tmp_path, monkeypatch):
    monkeypatch.setenv("SGAN_CACHE", str(tmp_path))
    sgan("download", *tiny())
    assert list(tmp_path.rglob("*.bin"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "stylegan2", "data.sorce=x"], "Did you mean 'source'?"),
        (["resume", "nowhere"], "not a run folder"),
        (["plugins", "r11"], "Did you mean 'r1'?"),
        (["train", *tiny(), "metrics.fid.weights=missing.pth"], "metrics=null"),
    ],
)
def test_a_mistake_is_a_message_and_leaves_nothing_behind(sgan, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    printed = sgan(*arguments, status=1)
    assert words in printed.err
    assert printed.out == ""
    assert not list(tmp_path.rglob("*.yaml"))


def test_version(sgan):
    assert sgan("--version").out == f"sgan-lightning {version('sgan-lightning')}\n"


@pytest.mark.parametrize("arguments", [["plugins"], ["plugins", "r1"], ["config", "wandb.name=γ-猫"]])
def test_output_that_is_redirected_under_cp1252_is_whole(sgan, monkeypatch, arguments):
    expected, file = sgan(*arguments).out, io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", file)
    sgan(*arguments)
    assert file.buffer.getvalue().decode("utf-8") == expected


@pytest.mark.parametrize("name", ["d${x", "d${train.batch}", pytest.param("caf\udce9", id="latin-1")])
def test_a_run_starts_and_resumes_in_a_folder_of_any_name(sgan, tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / name)
    for shade in range(4):
        Image.new("L", (16, 16), 50 * shade).save(f"{shade}.png")
    out = tmp_path / f"run-{name}"
    sgan("train", *tiny(), "data.source=.", "data.conditional=false", "train.kimg=0.004", "--out", out)
    monkeypatch.chdir(tmp_path)
    assert Run(out).experiment.data.source == str((tmp_path / name).resolve())
    sgan("resume", out, "train.kimg=0.008")
    sgan("compare", out, "--out", "report")
    assert "Traceback" not in sgan("config", tmp_path / name / "missing.yaml", status=1).err
