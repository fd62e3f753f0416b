import numpy as np
import pytest
import torch
from lightning import Callback
from torch.nn.utils import parameters_to_vector

from sgan_lightning import load, resume, train
from sgan_lightning.errors import UserError
from sgan_lightning.training import GANModule
from sgan_plugins.losses import Hinge
from sgan_plugins.power_averages import (
    PowerAverages,
    Profile,
    combine,
    exponent,
    stored_in,
    write_average,
)
from small import fit, networks, tiny

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
TIMES = np.arange(100_000) + 0.5


def density(profile):
    weights = np.where(profile.end > TIMES, TIMES / profile.end, 0) ** exponent(profile.length)
    return weights / weights.sum()


def weights_of(model):
    return parameters_to_vector(each.contiguous() for each in model.generator.parameters()).detach()


class History(Callback):
    def __init__(self):
        self.weights = []

    def on_train_batch_end(self, trainer, module, *_):
        self.weights.append(weights_of(module))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, history, averages = tmp_path_factory.mktemp("fit"), History(), PowerAverages()
    averages.due_at = 0
    fit(GANModule(*networks(), Hinge()), 40, default_root_dir=folder, callbacks=[history, averages])
    return folder, torch.stack(history.weights).double()


@pytest.mark.parametrize(("length", "gamma"), [(0.05, 16.97), (0.1, 6.94)])
def test_a_length_is_the_profiles_relative_deviation(length, gamma):
    assert exponent(length) == pytest.approx(gamma, abs=0.005)
    weights = density(Profile(len(TIMES), length))
    assert np.cov(TIMES, aweights=weights, ddof=0) ** 0.5 / len(TIMES) == pytest.approx(length, rel=1e-4)


@pytest.mark.parametrize("length", [0.03, 0.07, 0.25])
def test_the_stated_misfit_is_that_of_the_combined_profile(length):
    stored = [Profile(round(len(TIMES) / 1.1**age), each) for age in range(32) for each in (0.05, 0.1)]
    wanted = Profile(len(TIMES), length)
    weights, misfit = combine(stored, wanted)
    error = weights @ [density(profile) for profile in stored] - density(wanted)
    assert np.linalg.norm(error) / np.linalg.norm(density(wanted)) == pytest.approx(misfit, abs=1e-3)
    assert misfit < 0.1


@pytest.mark.parametrize(("length", "tolerance"), [(0.05, 1e-3), (0.075, 0.02), (0.2, 0.02)])
def test_the_model_is_the_average_of_the_whole_history(trained, tmp_path, length, tolerance):
    folder, history = trained
    write_average(folder, length, tmp_path / "model.safetensors")
    expected = (torch.linspace(0, 1, len(history) + 1).double() ** (exponent(length) + 1)).diff() @ history
    error = weights_of(load(tmp_path / "model.safetensors", "cpu")) - expected
    assert error.norm() < tolerance * (history[-1] - expected).norm()


def test_old_snapshots_are_dropped(trained):
    assert stored_in(trained[0] / "averages")[0].end == 160 / 20


@pytest.mark.parametrize(
    ("length", "name", "message"),
    [
        (0.3, "new.safetensors", "share of the run"),
        (0.005, "new.safetensors", "miss an average of length 0.005"),
        (0.1, "new.pkl", "must end in .safetensors"),
        (0.1, "old.safetensors", "already exists"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(trained, tmp_path, length, name, message):
    (tmp_path / "old.safetensors").write_text("kept")
    with pytest.raises(UserError, match=message):
        write_average(trained[0], length, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_a_second_fit_leaves_the_first_ones_snapshots(trained):
    with pytest.raises(UserError, match="another fit's averages"):
        fit(GANModule(*networks(), Hinge()), 1, default_root_dir=trained[0], callbacks=[PowerAverages()])
    assert stored_in(trained[0] / "averages")[-1].end == 160


def test_a_resumed_run_has_the_averages_of_an_unbroken_one(tmp_path):
    train(*tiny("power-averages"), out=tmp_path / "whole")
    broken = train(*tiny("power-averages"), "train.kimg=0.012", out=tmp_path / "broken")
    resume(broken, "train.kimg=0.024")
    for run in ("whole", "broken"):
        write_average(tmp_path / run, 0.1, tmp_path / f"{run}.safetensors")
    assert stored_in(tmp_path / "broken" / "averages") == stored_in(tmp_path / "whole" / "averages")
    models = [load(tmp_path / f"{run}.safetensors", "cpu") for run in ("whole", "broken")]
    assert torch.equal(*map(weights_of, models))


def test_a_spell_without_the_callback_loses_nothing_and_gives_no_stale_model(tmp_path):
    run, out = (
        train(*tiny("power-averages"), "train.kimg=0.008", out=tmp_path / "run"),
        tmp_path / "a.safetensors",
    )
    before = {path.name: path.read_bytes() for path in run.path.glob("averages/*")}
    resume(run, "callbacks=null", "train.kimg=0.012")
    with pytest.raises(UserError, match=r"trained to 0\.012 kimg, but its snapshots end at 0\.008"):
        write_average(run, 0.1, out)
    resume(run, "callbacks.power_averages={}", "train.kimg=0.016")
    (earlier,) = run.path.glob("earlier-*/averages")
    assert {path.name: path.read_bytes() for path in earlier.iterdir()} == before
    write_average(earlier, 0.1, out)
    assert load(out).about["kimg"] == 0.008
    with pytest.raises(UserError, match="the run's own model"):
        write_average(run, 0.1, run.model_file, overwrite=True)
