"""Latents and a direction that earlier releases saved for their stylegan2-ada. Never write them again."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sgan_lightning import edit, load
from sgan_lightning.latent import load_direction, load_latents, picture

VERSIONS = sorted(path.parent for path in Path(__file__).parents[1].glob("released/*/latents.png"))


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda path: path.name)
def test_they_open_whole_and_draw_the_same_images(folder):
    model, files = load(folder / "stylegan2-ada", "cpu"), [folder / "projected.npz", folder / "seeds.npz"]
    direction = load_direction(folder / "direction.npz", model)
    drawn = picture(model, [*files, edit(model, direction, files)], 3)
    assert np.abs(np.asarray(drawn, int) - np.asarray(Image.open(folder / "latents.png"))).max() <= 1

    projected, seeds = (load_latents(path, model) for path in files)
    assert set(projected.noise) == set(model.generator.noise_rows)
    assert seeds.z.equal(model.latents([1, 2])) and seeds.about == {"seeds": [1, 2], "psi": 0.7}
    assert (direction.name, direction.about["method"]) == ("ganspace00", "ganspace")
