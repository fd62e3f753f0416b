"""The logic of `make gpu-check`, without a GPU."""

import runpy
from pathlib import Path

import pytest

from sgan_lightning.runs.launch import preview
from small import tiny

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "gpu_check.py"


@pytest.fixture
def check():
    return runpy.run_path(SCRIPT)


def test_every_benchmark_is_a_valid_experiment_that_needs_no_weights(check):
    rows = [row for row in check["ROWS"] if isinstance(row, check["Benchmark"])]
    assert {row.recipe for row in rows if row.targets} == {"stylegan2-ada", "stylegan3-t", "fast"}
    for row in rows:
        assert "'pretrained': True" not in str(preview(*row.configs()).config["discriminator"])
    (aided,) = (row for row in rows if row.name == "aided")
    assert "'pretrained': True" not in str(preview(*aided.configs()).config["generator"])


@pytest.mark.slow
def test_rows_go_on_after_a_failure_and_resume_after_the_time_limit(check, tmp_path, capsys):
    row = check["Benchmark"]
    check["ROWS"][:] = [
        row("broken", "stylegan2-ada", ["trainer.cuda_graphs=true"]),
        row("sound", "stylegan2-ada", targets={"seconds_per_kimg": 1e6, "generate_images_per_s": 1e9}),
    ]
    small = [argument for argument in tiny() if "=" in argument]
    small += ["trainer.accelerator=cpu", "data.resolution=8", "train.batch=4"]
    assert check["main"](tmp_path, 600, small) == 1
    failed, measured = capsys.readouterr().out.splitlines()
    assert "FAILED" in failed and "needs CUDA" in (tmp_path / "broken.log").read_text()
    assert measured.endswith("seconds_per_kimg 1e+06 met; generate_images_per_s 1e+09 MISSED")

    assert check["main"](tmp_path, 0, small) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"{'broken':26}out of time: run this again to go on",
        measured,
    ]
