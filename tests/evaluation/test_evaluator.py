import json
import os

import numpy as np
import pytest
import torch
import torch.distributed as dist
from scipy.linalg import sqrtm

from evaluation.toys import Linear, Quarters, fakes_of, on_quarters, quarters, score, take, write_images
from sgan_lightning.data import DataSettings, open_images
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.interfaces.metric import Metric, Score
from sgan_plugins.metrics.frechet import FID, FrechetDistance
from sgan_plugins.metrics.kernel_distance import KID
from sgan_plugins.metrics.manifolds import PrecisionRecall


def scipy_frechet(real, fake):
    real, fake = quarters(real).double().numpy(), quarters(fake).double().numpy()
    a, b = np.cov(real.T), np.cov(fake.T)
    return np.square(real.mean(0) - fake.mean(0)).sum() + np.trace(a + b - 2 * sqrtm(a @ b).real)


def fid(samples=70, **settings):
    return on_quarters(FID(samples=samples, **settings))


def test_frechet_distance_equals_scipy(reals, pixels):
    result = score(fid(), Linear(), reals)["fid"]
    assert result.value == pytest.approx(scipy_frechet(pixels, fakes_of(Linear(), reals, 70)), rel=1e-6)
    assert not result.higher_is_better and result.caveat is None


def test_protocol_is_json_without_paths(reals, resnet_weights, tmp_path_factory):
    features, weights = resnet_weights
    metric = FrechetDistance(features=features, weights=weights, samples=4)
    result = score(metric, Linear(), reals)["fd_test_resnet"]
    expected = {"samples": 4, "reference_samples": 40, "reference": reals.fingerprint, "seed": 0}
    assert result.protocol.items() >= expected.items()
    assert result.protocol["resize"] == "160 px, bicubic"
    assert tmp_path_factory.getbasetemp().name not in json.dumps(result.protocol)
    assert "too few" in result.caveat


def test_scoring_leaves_randomness_and_the_generator_alone(reals, resnet_weights, device):
    features, weights = resnet_weights
    generator = Linear().to(device)
    metrics = {"fd": FrechetDistance(features=features, weights=weights, samples=4), "fid": fid()}

    def state():
        return [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]

    before = state()
    evaluator = Evaluator(metrics, reals, device=device)
    evaluator.check(generator)
    first = evaluator.score(generator)
    assert all(map(torch.equal, before, state()))
    assert generator.training and list(generator.state_dict()) == ["basis"]
    torch.manual_seed(5)
    assert evaluator.score(generator)["fid"].value == pytest.approx(first["fid"].value, rel=1e-9)


def test_fakes_are_extracted_once_and_reals_only_the_first_time(reals, tmp_path, monkeypatch):
    monkeypatch.setenv("SGAN_CACHE", str(tmp_path))
    for expected in (100 + 40, 100):
        seen = []
        metrics = {"fid": FID(samples=70), "kid": KID(samples=100), "pr": PrecisionRecall(samples=10)}
        metrics = {name: on_quarters(metric, Quarters(seen)) for name, metric in metrics.items()}
        together = Evaluator(metrics, reals, device="cpu").score(Linear())
        assert sum(seen) == expected
    assert together["fid"] == score(fid(), Linear(), reals)["fid"]


def test_mirroring_and_labels_do_not_change_the_reference(folder, reals):
    settings = DataSettings(source=str(folder), resolution=16, mirror=True, conditional=True)
    assert score(fid(), Linear(), open_images(settings)) == score(fid(), Linear(), reals)


def test_the_reference_can_differ_from_the_training_set(reals, pixels, tmp_path):
    held_out = write_images(tmp_path / "held-out", pixels[20:])
    metrics = {"fid_test": fid(reference=held_out), "fid": fid()}
    scores = Evaluator(metrics, reals, device="cpu").score(Linear())
    expected = scipy_frechet(pixels[20:], fakes_of(Linear(), reals, 70))
    assert scores["fid_test/fid"].value == pytest.approx(expected, rel=1e-6)
    assert scores["fid_test/fid"].protocol["reference"] != scores["fid"].protocol["reference"]
    assert score(fid(reference={"split": "dark"}), Linear(), reals)["fid"].protocol["reference_samples"] == 30
    with pytest.raises(UserError, match="Did you mean 'split'"):
        score(fid(reference={"spilt": "dark"}), Linear(), reals)


def test_labels_are_drawn_from_the_reals(labelled, reals):
    generator = Linear(labelled.spec)
    labels = take(lambda trial: trial.over_latents("", lambda z, labels: labels), generator, labelled, 2000)
    assert labels.mean(0).tolist() == pytest.approx([0.75, 0.25], abs=0.03)
    with pytest.raises(UserError, match="2 classes, but the real images have 0"):
        score(fid(), generator, reals)


def test_images_of_another_size_are_refused(reals):
    with pytest.raises(UserError, match="3×8×8, but the real ones are 3×16×16"):
        score(fid(), Linear(ImageSpec(3, 8, 8)), reals)


def test_repeats_give_the_mean_and_spread_over_seeds(reals):
    def run(seed, repeats=1):
        return Evaluator({"fid": fid()}, reals, device="cpu", seed=seed).score(Linear(), repeats=repeats)[
            "fid"
        ]

    values, repeated = [run(seed).value for seed in (3, 4, 5)], run(3, repeats=3)
    assert (repeated.value, repeated.spread) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    assert repeated.spread > 0 and run(3).spread is None


def test_a_set_of_images_is_sampled_fairly(reals):
    whole = score(fid(samples=1000), reals, reals)["fid"]
    assert whole.value == pytest.approx(0, abs=1e-9) and whole.protocol["samples"] == 40
    assert (fakes_of(reals, reals, 20).float().mean((1, 2, 3)) > 128).any()


def several_scores(labelled):
    metrics = {
        "fid": fid(150),
        "kid": on_quarters(KID(samples=9)),
        "pr": on_quarters(PrecisionRecall(samples=150)),
    }
    return Evaluator(metrics, labelled, device="cpu").score(Linear(labelled.spec))


def score_on_rank(rank, labelled, root):
    os.environ.update(SGAN_CACHE=str(root / "cache"), LOCAL_RANK=str(rank))
    dist.init_process_group("gloo", init_method=(root / "store").as_uri(), rank=rank, world_size=2)
    torch.save(several_scores(labelled), root / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_give_the_scores_of_one(labelled, tmp_path):
    torch.multiprocessing.spawn(score_on_rank, (labelled, tmp_path), nprocs=2)
    for rank in range(2):
        assert torch.load(tmp_path / f"{rank}.pt", weights_only=False) == several_scores(labelled)


@pytest.mark.parametrize(("kept_bytes", "batches"), [(2**28, 2), (0, 4)])
def test_pictures_of_fakes_redraw_a_batch_at_most_once(reals, monkeypatch, kept_bytes, batches):
    monkeypatch.setattr("sgan_lightning.evaluation.features.KEPT_BYTES", kept_bytes)
    generator, calls, chosen = Linear(), [], [70, 3, 65, 3, 9]

    class Shown(Metric):
        samples, extractor = 80, Quarters()

        def measure(self, trial):
            torch.testing.assert_close(trial.fake_features()[chosen], quarters(trial.fakes(chosen)))
            return {"shown": Score(0, False)}

    generator.register_forward_hook(lambda *_: calls.append(1))
    Evaluator({"shown": Shown()}, reals, device="cpu").score(generator)
    assert len(calls) == batches


def test_damaged_features_are_extracted_again(reals, tmp_path, monkeypatch):
    monkeypatch.setenv("SGAN_CACHE", str(tmp_path))
    metrics = {"fd": on_quarters(FrechetDistance(features="resnet18", samples=20))}
    whole = Evaluator(metrics, reals, device="cpu").score(Linear())
    (features,) = tmp_path.glob("features/*.float32")
    features.write_bytes(bytes(features.stat().st_size))
    assert Evaluator(metrics, reals, device="cpu").score(Linear()) == whole
