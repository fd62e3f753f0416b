"""The tools that look at a whole run."""

import numpy as np
import pytest
from PIL import Image

from latent.subjects import make_model
from sgan_lightning import directions, load
from sgan_lightning.errors import UserError
from sgan_lightning.models import export
from sgan_lightning.reports.timelapse import timelapse


def test_a_directions_sign_is_the_same_at_each_checkpoint(tmp_path):
    """Along (1, -1), a slight change decides which coordinate is the largest."""
    model = make_model()
    last = model.generator.mapping.get_submodule(model.generator.mapping.layer_names[-1])
    row = 20 * last.weight[0].clone()
    last.bias[:2] = 1e4  # so that the activation is linear there
    paths = tmp_path / "model.safetensors", tmp_path / "checkpoints" / "earlier.safetensors"
    for path, ratio in zip(paths, (0.99, 1.01), strict=True):
        last.weight[0], last.weight[1] = row, -ratio * row
        export(model, "safetensors", path)
    (tmp_path / "run.json").write_text("{}")
    (latest,), (earlier,) = (directions(load(path), count=1, samples=100) for path in paths)
    assert latest.vector @ earlier.vector > 0.99 * latest.vector.norm() * earlier.vector.norm()


def test_a_timelapse_fades_through_the_grids_in_order(tmp_path):
    with pytest.raises(UserError, match="no grids"):
        timelapse(tmp_path, out=tmp_path / "film")
    (tmp_path / "samples").mkdir()
    for kimg, shade, side in ((0, 0, 32), (2, 100, 64), (10, 200, 64)):
        Image.new("L", (side, side), shade).save(tmp_path / "samples" / f"kimg-{kimg:010.3f}.png")
    film = timelapse(tmp_path, out=tmp_path / "film", seconds=2, fps=10)
    shades = [np.array(Image.open(path))[40, 40, 0] for path in sorted(film.iterdir())]
    assert (len(shades), shades[0], shades[-2]) == (20, 0, 200)
    assert shades == sorted(shades) and len(set(shades)) > 10
