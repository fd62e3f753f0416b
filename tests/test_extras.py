"""Inputs beyond labels: a source's extras, and the manual's generator that takes a second image."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sgan_lightning.data import DataSettings, Listing, Source, open_images
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.subjects import Generated
from sgan_lightning.images import to_bytes
from sgan_lightning.testing import ToyGenerator
from small import SGAN

PAGE = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text(encoding="utf-8")


def ramp(index):
    return np.tile(np.arange(16, dtype=np.uint8) * 10 + index, (16, 1))


@pytest.fixture
def opened(monkeypatch, request):
    def open_with(extras, stamp=""):
        class Ramps(Source):
            accepts = classmethod(lambda *_: True)

            def scan(self):
                return Listing(["0", "1", "2"], request.node.name + stamp)

            def read(self, name):
                return ramp(int(name))

            def extras(self, name):
                return extras(int(name))

        monkeypatch.setattr("sgan_lightning.data.source._installed", lambda: ([Ramps], []))
        return open_images(DataSettings(source="ramps", resolution=8))

    return open_with


def test_pictures_are_fitted_and_mirrored_with_their_images_and_numbers_are_kept(opened):
    images = opened(lambda index: {"twin": Image.fromarray(ramp(index)), "words": np.uint8([index, 7])})
    extras, reals = images.extras([2, 0], [True, False]), images.batch([2, 0]).images
    assert torch.equal(extras["twin"], torch.stack([reals[0].flip(2), reals[1]]))
    assert extras["words"].tolist() == [[2, 7], [0, 7]]


def test_other_extras_are_other_data(opened):
    first, second = (opened(lambda index, value=value: {"mass": value}, str(value)) for value in (1.0, 2.0))
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        (lambda index: {"words": [0] * (index + 1)}, r"of 1 are words int64\[2\], and of 0 words int64\[1\]"),
        (lambda index: {"mask": b"text"}, "extras of 0 cannot be read"),
        (lambda index: {"caption": "a cat"}, "neither a picture nor finite numbers"),
        (lambda index: {"index": 1}, "no name for one"),
    ],
)
def test_bad_extras_are_refused(opened, extras, message):
    with pytest.raises(UserError, match=message):
        opened(extras)


def test_scores_draw_from_the_reals_extras(opened):
    class Copier(ToyGenerator):
        extras = ("twin",)

        def forward(self, z, labels, twin=None):
            return twin

    images = opened(lambda index: {"twin": Image.fromarray(ramp(0))})
    drawn = Generated(Copier(images.spec), images, torch.device("cpu"), 0).pixels(range(2))
    assert torch.equal(drawn, to_bytes(images.batch([0, 0]).images))


@pytest.mark.slow
def test_the_manuals_generator_of_a_second_image_trains_outside_the_checkout(tmp_path, cheap_metric):
    section = PAGE.partition("## A second image as input")[2]
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", section, re.S):
        (tmp_path / name).write_text(text)
    # These two files are what installing it adds.
    groups = tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["entry-points"]
    (info := tmp_path / "sgan_pairs-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: sgan-pairs\nVersion: 0.1.0\n")
    lines = (f"[{group}]\n{name} = {path}\n" for group in groups for name, path in groups[group].items())
    (info / "entry_points.txt").write_text("".join(lines))
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (32, 2, 2), np.uint8)):
        for side, values in (("before", pixels), ("after", 255 - pixels)):
            (tmp_path / "pairs" / side).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values.repeat(8, 0).repeat(8, 1)).save(tmp_path / "pairs" / side / f"{index}.png")

    command = [*SGAN, "train", "pairs.yaml", "train.kimg=0.7", "wandb.mode=disabled", cheap_metric]
    subprocess.run([*command, "--out", "run"], cwd=tmp_path, env=os.environ, check=True)
    grid = np.array(Image.open(max(tmp_path.glob("run/samples/*.png"))), float)
    before, sample, real = np.split(grid[:, -8 * 16 :], 3)
    assert np.array_equal(real, 255 - before) and np.abs(sample - real).mean() < 20
    assert (tmp_path / "run" / "best.safetensors").exists()
