"""A file of `mu` and `sigma` stands in for the real images."""

import numpy as np
import pytest

from evaluation.toys import Linear, on_quarters, quarters, score
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import evaluate
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model
from sgan_plugins.metrics.frechet import FID
from sgan_plugins.metrics.manifolds import PrecisionRecall


class Conditional(Linear):
    def map(self, z, labels, *, track=False):
        return z + labels[:, :1]


def fid(**settings):
    return on_quarters(FID(samples=70, **settings))


@pytest.fixture
def published(pixels):
    features = quarters(pixels).double().numpy()
    return {"mu": features.mean(0), "sigma": np.cov(features.T)}


def test_saved_statistics_give_the_score_and_protocol_of_the_images(folder, labelled, published, tmp_path):
    model, path = Model(Conditional(labelled.spec)), tmp_path / "stats.npz"
    from_images = evaluate(model, folder, fid(), save_statistics=path)
    assert evaluate(model, path, fid()) == from_images
    assert evaluate(model, folder, fid(reference=str(path))) == from_images
    with np.load(path) as file:
        assert np.allclose(file["mu"], published["mu"]) and np.allclose(file["sigma"], published["sigma"])
    with pytest.raises(UserError, match="--overwrite"):
        evaluate(model, folder, fid(), save_statistics=path)
    with pytest.raises(UserError, match=r"measured with images \[3, 16, 16\], not \[3, 8, 8\]"):
        evaluate(Model(Linear(ImageSpec(3, 8, 8))), path, fid())


def test_other_projects_statistics_serve_a_model_or_a_set(folder, reals, labelled, published, tmp_path):
    np.savez_compressed(path := tmp_path / "stats.npz", **published)
    result = evaluate(Model(Linear()), path, fid())["fid"]
    assert result.value == pytest.approx(score(fid(), Linear(), reals)["fid"].value, rel=1e-9)
    assert "do not say how" in result.caveat
    assert evaluate(folder, path, fid())["fid"].value == pytest.approx(0, abs=1e-9)
    assert (
        evaluate(Model(Conditional(labelled.spec)), path, fid())["fid"].protocol["labels"] == "equal shares"
    )
    with pytest.raises(UserError, match="holds only their statistics"):
        evaluate(folder, path, on_quarters(PrecisionRecall()))


def test_a_reference_batch_gives_statistics_to_fid_and_images_to_the_rest(
    folder, pixels, published, tmp_path
):
    np.savez(path := tmp_path / "batch.npz", pixels[:12].permute(0, 2, 3, 1), **published)
    scores = evaluate(folder, path, [fid(), on_quarters(PrecisionRecall())])
    assert scores["fid"].value == pytest.approx(0, abs=1e-9)
    assert scores["recall"].protocol["reference_samples"] == 12
    images = {"source": path, "image_column": "arr_0"}
    assert evaluate(folder, images, fid())["fid"].protocol["reference_samples"] == 12


@pytest.mark.parametrize(
    ("mu", "sigma", "message"),
    [
        (np.zeros(64), np.eye(64), "statistics of 64 features, but quarters gives 12"),
        (np.zeros(12), np.ones(12), r"not \[12\] and \[12\]"),
        (np.zeros(12), np.full((12, 12), np.nan), "NaN"),
    ],
)
def test_statistics_that_cannot_be_right_are_refused(folder, tmp_path, mu, sigma, message):
    np.savez(path := tmp_path / "stats.npz", mu=mu, sigma=sigma)
    with pytest.raises(UserError, match=message):
        evaluate(folder, path, fid())
