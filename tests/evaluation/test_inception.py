"""FID, KID and the Inception Score equal torch-fidelity's, on the same random Inception weights."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_fidelity
from PIL import Image
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

from evaluation.toys import Linear, fakes_of, write_images
from sgan_lightning.data import DataSettings, open_images
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import Evaluator, find_extractor
from sgan_lightning.evaluation.extractors import INCEPTION_RESIZES
from sgan_plugins.metrics.frechet import FID
from sgan_plugins.metrics.inception_score import InceptionScore
from sgan_plugins.metrics.kernel_distance import KID


def random_inception(path):
    with patch("torch.load"), patch.object(FeatureExtractorInceptionV3, "load_state_dict"):
        network = FeatureExtractorInceptionV3("inception", ["2048"], "unused")
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            # At the default scale the signal dies out, and every image gets the same features.
            torch.nn.init.kaiming_normal_(layer.weight)
    network.fc.weight.mul_(10)
    torch.save(network.state_dict(), path)
    return str(path)


class Images(torch.utils.data.Dataset):
    def __init__(self, pixels):
        self.pixels = pixels

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return self.pixels[index]


@pytest.mark.slow
def test_scores_equal_torch_fidelity(pixels, tmp_path):
    weights = random_inception(tmp_path / "inception.pth")
    real = pixels[28:32]
    reals = open_images(DataSettings(source=write_images(tmp_path / "reals", real), resolution=16))
    metrics = {
        "fid": FID(samples=4, weights=weights),
        "kid": KID(samples=4, subsets=1, weights=weights),
        "inception_score": InceptionScore(samples=4, splits=1, weights=weights),
    }
    ours = Evaluator(metrics, reals, device="cpu").score(Linear())
    theirs = torch_fidelity.calculate_metrics(
        input1=Images(fakes_of(Linear(), reals, 4)),
        input2=Images(real),
        feature_extractor_weights_path=weights,
        fid=True,
        kid=True,
        kid_subsets=1,
        kid_subset_size=4,
        isc=True,
        isc_splits=1,
        cuda=False,
        cache=False,
        verbose=False,
        save_cpu_ram=True,
    )
    assert ours["fid"].value == pytest.approx(theirs["frechet_inception_distance"], rel=1e-4)
    assert ours["kid"].value == pytest.approx(theirs["kernel_inception_distance_mean"], rel=1e-4)
    assert ours["inception_score"].value == pytest.approx(theirs["inception_score_mean"], rel=1e-5)
    assert ours["fid"].value > 1 and ours["inception_score"].value > 1.01
    assert "too few" in ours["fid"].caveat


@pytest.mark.slow
def test_other_projects_resizes_reach_the_same_network(tmp_path):
    weights, cpu = random_inception(tmp_path / "inception.pth"), torch.device("cpu")
    plain, clean, pytorch = (find_extractor(name, weights).load(None, cpu) for name in INCEPTION_RESIZES)
    pixels = torch.randint(256, (1, 3, 500, 40), generator=torch.Generator().manual_seed(0)).byte()
    channels = [Image.fromarray(each.float().numpy()).resize((299, 299), Image.BICUBIC) for each in pixels[0]]
    by_pillow = torch.tensor(np.stack(channels)).clamp(0, 255)[None]
    by_torch = F.interpolate(pixels.float(), 299, mode="bilinear") * 256 / 255
    for extract, resized in (clean, by_pillow), (pytorch, by_torch):
        expected = plain(resized.round().clamp(0, 255).byte())  # which adds rounding, but no resize
        assert (extract(pixels) - expected).norm() < 0.05 * (plain(pixels) - expected).norm()


def test_weights_that_cannot_be_downloaded_stop_the_run_early(reals, tmp_path, monkeypatch):
    monkeypatch.setenv("SGAN_CACHE", str(tmp_path))
    evaluator = Evaluator({"fid": FID()}, reals, device="cpu")
    offline = patch("urllib.request.OpenerDirector.open", side_effect=OSError("no network"))
    with offline, pytest.raises(UserError, match=r"'fid'.*no network.*\.pth.*`weights`.*metrics=null"):
        evaluator.check(Linear())


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_weights_file_runs_no_code(reals, tmp_path):
    torch.save(Touches(tmp_path / "ran"), tmp_path / "weights.pth")
    evaluator = Evaluator({"fid": FID(weights=str(tmp_path / "weights.pth"))}, reals, device="cpu")
    with pytest.raises(UserError, match="does not hold Inception weights"):
        evaluator.check(Linear())
    assert not (tmp_path / "ran").exists()
