"""Run folders that earlier releases wrote. Never write them again: add a migration instead."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sgan_lightning import load, resume, train
from sgan_lightning.latent import encode
from sgan_lightning.runs import Run

FOLDERS = sorted(Path(__file__).parent.glob("released/*/*/"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_it_draws_the_same_images_and_trains_on(folder, tmp_path):
    run = Run(shutil.copytree(folder, tmp_path / "run"))
    expected = np.asarray(Image.open(folder / "seeds.png"), dtype=int)
    for model in (run.model_file, run.checkpoints[-1]):
        assert np.abs(np.asarray(load(model, "cpu").grid(range(4), 4)) - expected).max() <= 1
    before = run.rows
    assert resume(run, "train.kimg=0.024").finished
    assert run.rows[: len(before)] == before


AIDED = Path(__file__).parent / "released/v1/aided"


def test_an_aided_model_keeps_the_fingerprint_that_its_pictures_carry():
    assert load(AIDED, "cpu").fingerprint == "08eeee946024b373"


def test_an_aided_model_is_fine_tuned_with_the_codes_that_it_has(tmp_path):
    settings = "data.source=sample", "data.max_images=20", "metrics=null", "train.batch=4", "train.kimg=0.008"
    run = train(f"train.init_from={AIDED}", *settings, "wandb.mode=disabled", out=tmp_path)
    assert run.finished and load(run.path, "cpu").generator.w_dim == load(AIDED, "cpu").generator.w_dim


def test_a_model_keeps_the_other_networks_that_its_file_holds():
    model = load(Path(__file__).parent / "released/v2/encoder", "cpu")
    assert encode(model, model.generate(range(2))).ws.shape[:2] == (2, model.generator.num_ws)
