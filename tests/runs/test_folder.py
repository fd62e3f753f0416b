import errno
import itertools
import json
import shutil
import threading
from contextlib import nullcontext

import pytest
import torch
from PIL import Image

from sgan_lightning import load, resume, train
from sgan_lightning.callbacks.checkpoints import milestones
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.interfaces import Score
from sgan_lightning.models import Model
from sgan_lightning.models.native import HEADER
from sgan_lightning.runs import Run
from sgan_lightning.runs.folder import kimg_of
from sgan_lightning.training import GANModule
from small import assert_same_training, tiny, training_state

FULL = OSError(errno.ENOSPC, "No space left on device")
EVERY_OTHER_STEP = ["train.checkpoint_every_kimg=0.008", "train.log_every_kimg=0.004"]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return train(*tiny(), *EVERY_OTHER_STEP, out=tmp_path_factory.mktemp("reference"))


@pytest.fixture
def run(reference, tmp_path):
    return Run(shutil.copytree(reference, tmp_path / "run"))


def kimgs(paths):
    return [kimg_of(path) for path in paths]


def test_the_folder_holds_what_is_promised(reference):
    assert [row["kimg"] for row in reference.rows] == [0.004, 0.008, 0.012, 0.016, 0.02, 0.024]
    assert reference.rows[0].keys() >= {"loss/generator", "loss/r1", "logits/real", "ada/p", "images_per_s"}
    assert kimgs(reference.checkpoints) == [0.008, 0.016, 0.024]
    assert Image.open(reference.samples[-1]).size == (128, 128)
    config = reference.experiment.config
    assert (config["data"]["channels"], config["train"]["micro_batch"]) == (1, "auto")
    assert load(reference).about["kimg"] == 0.024


def test_its_config_repeats_the_run(reference, tmp_path):
    assert_same_training(reference, train(reference.config_file, out=tmp_path))


def test_grids_scores_and_saving_do_not_disturb_training(reference, cheap_metric, tmp_path):
    busy = [
        "train.sample_every_kimg=0.004",
        "train.evaluate_every_kimg=0.008",
        "train.checkpoint_every_seconds=1e-9",
    ]
    run = train(*tiny(), *busy, cheap_metric, "train.keep_latest=9", out=tmp_path)
    assert len(run.checkpoints) == 6
    assert run.best_file.is_file()
    assert_same_training(reference, run)


def test_training_again_continues_or_does_nothing(run):
    before = run.metrics_file.read_bytes()
    assert train(*tiny(), out=run).finished
    assert run.metrics_file.read_bytes() == before
    assert train(*tiny(), "train.kimg=0.032", "wandb.project=other", out=run).rows[-1]["kimg"] == 0.032


def test_another_experiment_is_refused_with_the_difference(run):
    before = run.config_file.read_bytes()
    with pytest.raises(UserError, match=r"variant\.beta2: 0\.99 there, 0\.5 here"):
        train(*tiny(), "variant.beta2=0.5", out=run)
    with pytest.raises(UserError, match=r"regularizers\.r1\.gamma"):
        resume(run, "regularizers.r1=null")
    assert run.config_file.read_bytes() == before


def test_data_may_move_but_not_change(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for index in range(4):
        Image.new("L", (16, 16), index).save(photos / f"{index}.png")
    run = train(*tiny(), f"data.source={photos}", "train.kimg=0.004", out=tmp_path / "run")
    assert str(tmp_path).encode() not in run.model_file.read_bytes() + run.checkpoints[-1].read_bytes()
    moved = photos.rename(tmp_path / "moved")
    assert resume(run, f"data.source={moved}", "train.kimg=0.008").finished
    Image.new("L", (16, 16), 99).save(moved / "0.png")
    with pytest.raises(UserError, match="pixels, labels or their order differ"):
        resume(run, "train.kimg=0.012")
    (moved / "0.png").unlink()
    with pytest.raises(UserError, match="had 4 images and now has 3"):
        resume(run, "train.kimg=0.012")


def flip_a_byte(data):
    middle = len(data) // 2
    return data[:middle] + bytes(byte ^ 1 for byte in data[middle : middle + 300]) + data[middle + 300 :]


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: b"", flip_a_byte])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(run, reference, damage, capsys):
    newest = run.checkpoints[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    with run.metrics_file.open("a") as file:
        file.write('{"kimg": 0.0')
    resume(run)
    assert f"{newest} is damaged" in capsys.readouterr().err
    assert_same_training(run, reference)
    lines = run.metrics_file.read_text().splitlines()
    assert [json.loads(line)["kimg"] for line in lines] == [row["kimg"] for row in reference.rows]


def test_a_run_with_no_checkpoint_starts_again_and_loses_nothing(run, reference):
    shutil.rmtree(run.path / "checkpoints")
    assert len(resume(run).rows) == len(reference.rows)
    assert (
        next(run.path.glob("earlier-*/model.safetensors")).read_bytes() == reference.model_file.read_bytes()
    )
    assert_same_training(run, reference)


def test_a_newer_format_is_refused(run):
    checkpoint = torch.load(run.checkpoints[-1], weights_only=True)
    checkpoint[HEADER]["format_version"] += 1
    torch.save(checkpoint, run.checkpoints[-1])
    with pytest.raises(UserError, match="Upgrade sgan-lightning"):
        resume(run)


def test_a_full_disk_leaves_the_last_checkpoint_whole(run, monkeypatch, capsys):
    def fill_up(checkpoint, file):
        file.write(b"half")
        raise FULL

    before = sorted((run.path / "checkpoints").iterdir())
    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(torch, "save", fill_up)
        resume(run, "train.kimg=0.04")
    assert "Earlier checkpoints are whole" in capsys.readouterr().err
    assert sorted((run.path / "checkpoints").iterdir()) == before
    assert resume(run).finished


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_full_disk_or_gpu_costs_only_a_grid_or_a_row(reference, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Model, "grid", failing(torch.OutOfMemoryError()))
    monkeypatch.setattr("sgan_lightning.runs.logs.JsonLines.write", failing(FULL))
    assert_same_training(reference, train(*tiny(), out=tmp_path))
    assert capsys.readouterr().err.count("failed, and training goes on") == 2


@pytest.mark.parametrize(
    "place",
    ["sgan_lightning.models.Model.grid", "sgan_lightning.runs.logs.JsonLines.write", "PIL.Image.Image.save"],
)
def test_a_bug_is_not_turned_into_a_warning(tmp_path, monkeypatch, place):
    monkeypatch.setattr(place, failing(ZeroDivisionError()))
    with pytest.raises(ZeroDivisionError):
        train(*tiny(), out=tmp_path)


@pytest.mark.parametrize("failures", [2, 3])
def test_a_run_outlasts_two_failed_checkpoints_and_stops_at_the_third(run, monkeypatch, failures):
    def save(*arguments, original=torch.save):
        if next(attempts) < failures:
            raise FULL
        original(*arguments)

    attempts = itertools.count()
    monkeypatch.setattr(torch, "save", save)
    with pytest.raises(UserError, match=r"cannot be saved.*No space") if failures == 3 else nullcontext():
        resume(run, "train.kimg=0.08")
    assert (run.rows[-1]["kimg"], run.kimg) == ((0.048, 0.024) if failures == 3 else (0.08, 0.08))


def test_a_failed_write_of_a_better_checkpoint_keeps_the_earlier_best(run, monkeypatch):
    resume(run, "callbacks.model_checkpoint={monitor: kimg, mode: max}", "train.kimg=0.028")
    (best,) = run.path.glob("top/*/*")
    monkeypatch.setattr(torch, "save", failing(FULL))
    with pytest.raises(OSError, match="could not be written: No space"):
        resume(run, "train.kimg=0.04")
    assert list(run.path.glob("top/*/*")) == [best]


def test_training_goes_on_while_a_grid_and_a_checkpoint_are_written(reference, tmp_path, monkeypatch):
    trained_on, written = threading.Event(), []

    def held_back(name, original):
        def write(*arguments, **options):
            assert trained_on.wait(60)
            written.append(name)
            original(*arguments, **options)

        return write

    monkeypatch.setattr(torch, "save", held_back("checkpoint", torch.save))
    monkeypatch.setattr(Image.Image, "save", held_back("grid", Image.Image.save))
    monkeypatch.setattr(
        GANModule, "on_train_batch_end", lambda self, *_: self.clock.steps == 3 and trained_on.set()
    )
    run = train(*tiny(), *EVERY_OTHER_STEP, "train.sample_every_kimg=0.008", out=tmp_path)
    assert written == ["grid", "checkpoint"] * 3
    first, expected = (torch.load(each.checkpoints[0], weights_only=True) for each in (run, reference))
    torch.testing.assert_close(first["state_dict"], expected["state_dict"], rtol=0, atol=0)


def test_non_finite_weights_are_never_saved(run, monkeypatch):
    monkeypatch.setattr(GANModule, "average_decay", lambda *_: torch.nan)
    with pytest.raises(UserError, match=r"average\..* is not finite"):
        resume(run, "train.kimg=0.04")
    assert kimgs(run.checkpoints)[-1] == load(run).about["kimg"] == 0.024


def test_two_runs_cannot_share_a_folder_and_other_files_are_safe(run, tmp_path):
    with run.locked(), pytest.raises(UserError, match="Another process"):
        resume(run)
    (tmp_path / "config.yaml").write_text("seed: 1")
    with pytest.raises(UserError, match="not a run folder"):
        train(*tiny(), out=tmp_path)


def test_a_run_cannot_write_among_its_images(tmp_path):
    with pytest.raises(UserError, match="would become training images"):
        train(*tiny(), f"data.source={tmp_path}", out=tmp_path)


def test_a_branch_goes_back_and_may_change_the_objective(run, reference, tmp_path):
    assert_same_training(resume(run, from_kimg=0.008, out=tmp_path / "same"), reference)
    changes = "regularizers.path_length=null", "variant.generator_lr=0"
    branch = resume(run, *changes, from_kimg=0.016, out=tmp_path / "new")
    assert branch.rows[:4] == run.rows[:4]
    key = "generator.mapping.fc0.weight"
    start = torch.load(run.checkpoints[1], weights_only=True)["state_dict"][key]
    assert torch.equal(training_state(branch)["weights"][key], start)
    with pytest.raises(UserError, match=r"0\.008, 0\.016, 0\.024"):
        resume(run, from_kimg=5, out=tmp_path / "none")
    assert resume(run, *changes, "train.kimg=0.028", from_kimg=0.016, out=branch).finished
    with pytest.raises(UserError, match="did not branch from there"):
        resume(run, *changes, from_kimg=0.008, out=branch)
    with pytest.raises(UserError, match="networks differ"):
        resume(run, "generator.z_dim=4", from_kimg=0.008, out=tmp_path / "other")


def test_a_branch_takes_a_new_seed_and_a_new_starting_value(run, reference, tmp_path):
    seeded = resume(run, "seed=1", from_kimg=0.016, out=tmp_path / "seed")
    assert not torch.equal(*(training_state(each)["random"][0]["cpu"] for each in (seeded, reference)))
    raised = resume(run, "augmentations.ada.p=0.5", from_kimg=0.016, out=tmp_path / "p")
    first, last = (row["ada/p"] for row in raised.rows[-2:])
    assert first == 0.5 != last
    later = resume(raised, "augmentations.ada.target=0.5", "train.kimg=0.028", out=tmp_path / "target")
    assert later.rows[-1]["ada/p"] == last  # p was not changed this time, so it goes on from where it was


def test_a_branch_refuses_a_model_to_start_from(run, tmp_path):
    with pytest.raises(UserError, match="did not start from"):
        resume(run, f"train.init_from={run.model_file}", from_kimg=0.016, out=tmp_path / "new")


def test_the_latest_the_best_and_milestones_are_kept(cheap_metric, tmp_path, monkeypatch):
    values = iter([9, 8, 1, 8, 8, 8, 8, 8, 8, 8, 8, 8])
    monkeypatch.setattr(Evaluator, "score", lambda *_: {"fd": Score(next(values), higher_is_better=False)})
    every_step = ["train.checkpoint_every_kimg=0.004", "train.evaluate_every_kimg=0.004", "train.kimg=0.048"]
    keep = ["train.keep_latest=2", "train.keep_milestones=3", cheap_metric]
    run = train(*tiny(), *every_step, *keep, out=tmp_path)
    assert kimgs(run.checkpoints) == [0.012, 0.016, 0.032, 0.044, 0.048]
    assert load(run.best_file).about["kimg"] == 0.012


def test_a_growing_model_is_never_the_best_once_there_is_a_grown_one(cheap_metric, tmp_path, monkeypatch):
    values = iter([1, 2, 3, 4, 9, 8, 9])
    monkeypatch.setattr(Evaluator, "score", lambda *_: {"fd": Score(next(values), higher_is_better=False)})
    no_fade = ["variant.fade_kimg=0", "variant.stable_kimg=0.008", "train.evaluate_every_kimg=0.004"]
    run = train(*tiny("pggan"), cheap_metric, *no_fade, "train.kimg=0.016", out=tmp_path)
    assert not run.finished and load(run.best_file).about["kimg"] == 0.004  # no step was at the full size
    assert resume(run, "train.kimg=0.028").finished and load(run.best_file).about["kimg"] == 0.024


def test_a_misspelt_best_by_is_refused_before_training(cheap_metric, tmp_path):
    with pytest.raises(UserError, match="Did you mean 'fd_test_resnet'"):
        train(*tiny(), cheap_metric, "train.best_by=fd_test_resnt", out=tmp_path)


def test_milestones_stay_spread_as_a_run_grows():
    kept = []
    for kimg in range(50, 25_001, 50):
        kept = sorted(milestones([*kept, kimg + 0.016], 50, 8))
    assert [int(kimg) for kimg in kept] == list(range(3200, 25_000, 3200))
