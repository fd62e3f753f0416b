"""Each metric on features, against its definition written out with SciPy."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from evaluation.toys import Linear, fakes_of, on_quarters, quarters, score, write_images
from sgan_lightning.data import DataSettings, open_images
from sgan_lightning.errors import UserError
from sgan_plugins.metrics import manifolds
from sgan_plugins.metrics.kernel_distance import KID
from sgan_plugins.metrics.manifolds import DensityCoverage, PrecisionRecall


def image_set(folder, pixels, **settings):
    return open_images(DataSettings(source=write_images(folder, pixels), resolution=16, **settings))


@pytest.fixture(scope="module")
def overlapping(tmp_path_factory):
    """Two sets that overlap in part, and their features."""
    root = tmp_path_factory.mktemp("overlapping")
    noise = torch.randn(110, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    blocks = (128 + 30 * noise).repeat_interleave(8, 2).repeat_interleave(8, 3)
    real, fake = blocks[:60].clamp(0, 255).byte(), (blocks[60:] * 1.1).clamp(0, 255).byte()
    sets = image_set(root / "real", real), image_set(root / "fake", fake)
    return *sets, quarters(real).double().numpy(), quarters(fake).double().numpy()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(manifolds, "BLOCK", 1000)


def radii(features, k):
    return np.sort(cdist(features, features))[:, k]


def test_precision_and_recall(overlapping, device):
    reals, fakes, real, fake = overlapping
    scores = score(on_quarters(PrecisionRecall()), fakes, reals, device)
    assert scores["precision"].value == pytest.approx((cdist(fake, real) <= radii(real, 3)).any(1).mean())
    assert scores["recall"].value == pytest.approx((cdist(real, fake) <= radii(fake, 3)).any(1).mean())
    assert 0.1 < scores["precision"].value < scores["recall"].value < 1


def test_density_and_coverage(overlapping, device):
    reals, fakes, real, fake = overlapping
    scores = score(on_quarters(DensityCoverage()), fakes, reals, device)
    inside = cdist(fake, real) < radii(real, 5)
    assert scores["density"].value == pytest.approx(inside.sum() / (5 * len(fake)))
    assert scores["coverage"].value == pytest.approx(inside.any(0).mean())
    assert 0.1 < scores["coverage"].value < 1


def test_too_few_images_for_the_neighbours_are_refused(reals):
    with pytest.raises(UserError, match="needs 4 images a side"):
        score(on_quarters(PrecisionRecall(samples=3)), Linear(), reals)


def test_kernel_distance_is_the_unbiased_mmd(reals, pixels):
    x, y = (quarters(images).double().numpy() for images in (pixels, fakes_of(Linear(), reals, 40)))

    def kernel(a, b):
        return (a @ b.T / 12 + 1) ** 3

    others = ~np.eye(40, dtype=bool)
    expected = kernel(x, x)[others].mean() + kernel(y, y)[others].mean() - 2 * kernel(x, y).mean()
    scores = score(on_quarters(KID(features="resnet18", samples=40, subsets=2)), Linear(), reals)
    assert scores["kd_resnet18"].value == pytest.approx(expected)
