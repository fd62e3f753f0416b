"""Every setting and option of ours that docs/from-official.md names is real."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from sgan_lightning.cli import app
from sgan_lightning.config.layers import builtins
from sgan_lightning.runs.launch import preview

PAGE = (Path(__file__).parents[2] / "docs" / "from-official.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S))


def ours(script):
    """What is in code type in each table's second column."""
    return re.findall(r"`([^`]+)`", " ".join(re.findall(r"^\| `[^|]*\|([^|]*)\|", SECTIONS[script], re.M)))


def test_the_training_settings_validate():
    named = ours("train.py")
    settings = [each for each in named if "=" in each and "init_from" not in each]
    assert len(settings) > 30
    preview(
        "stylegan2-ada",
        *(each for each in settings if each not in ("metrics=null", "augmentations.ada=null")),
    )
    assert {each for each in named if each.startswith(("stylegan", "paper/"))} <= set(builtins())


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("gen_images.py", "generate"),
        ("calc_metrics.py", "evaluate"),
        ("dataset_tool.py", "data"),
        ("projector.py", "project"),
    ],
)
def test_the_options_exist(script, command):
    known = {flag for option in get_command(app).commands[command].params for flag in option.opts}
    named = {each.split()[0] for each in ours(script) if each.startswith("--")}
    assert named and named <= known
