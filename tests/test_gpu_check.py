"""The logic of `make gpu-check`, without a GPU."""

import runpy
from pathlib import Path

import pytest

from sgan_lightning.runs.launch import preview
from small import RECIPES, tiny

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "gpu_check.py"


@pytest.fixture
def check():
    return runpy.run_path(SCRIPT)


def test_every_recipe_and_option_has_a_valid_row(check):
    rows = check["ROWS"]
    assert {row.recipe for row in rows} == set(RECIPES) - {"r3gan"}
    assert {option for row in rows for option in row.options} == {"compile", "cuda_graphs", "triton"}
    for row in rows:
        config = preview(*row.configs()).config
        assert all(config["trainer"][option] for option in row.options)
        assert not any(
            choice["pretrained"] for choice in config["discriminator"].get("backbones", {}).values()
        )


def test_a_row_that_fails_is_counted_and_the_rest_go_on(check, tmp_path, capsys):
    check["ROWS"][:] = [check["Row"]("stylegan2-ada", ("triton",)), check["Row"]("stylegan2-ada")]
    small = [argument for argument in tiny() if "=" in argument]
    small += ["trainer.accelerator=cpu", "data.resolution=8", "train.batch=4", "regularizers.r1.interval=2"]
    assert check["main"](tmp_path, small) == 1
    _, failed, measured = capsys.readouterr().out.splitlines()
    assert "needs CUDA" in failed
    assert "at most 4 on an H100" in measured
    assert {path.name for path in tmp_path.iterdir()} == {"stylegan2-ada+triton.log", "stylegan2-ada.json"}
