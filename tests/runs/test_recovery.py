"""Nothing is lost, and a run is called finished only when it is."""

import errno
import json
import shutil
import signal
from unittest.mock import Mock

import pytest
import torch
from PIL import Image

from sgan_lightning import load, resume, train
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.interfaces import Score
from sgan_lightning.models.native import SafetensorsFormat
from sgan_lightning.runs import Run
from sgan_lightning.runs.folder import kimg_of
from sgan_lightning.training import GANModule
from small import assert_same_training, tiny

SHORT = ["train.kimg=0.008", "train.evaluate_every_kimg=0.004", "train.sample_every_kimg=0.004"]


@pytest.fixture(scope="module")
def reference(cheap_metric, tmp_path_factory):
    return train(*tiny(), *SHORT, cheap_metric, out=tmp_path_factory.mktemp("reference"))


@pytest.fixture
def run(reference, tmp_path):
    return Run(shutil.copytree(reference, tmp_path / "run"))


def scores(run):
    return {row["due_kimg"]: row["fd_test_resnet"] for row in run.rows if "due_kimg" in row}


def script(monkeypatch, *values, **protocol):
    values = iter(values)
    monkeypatch.setattr(Evaluator, "score", lambda *_: {"fd": Score(next(values), False, protocol)})


def test_each_protocol_keeps_its_best_and_the_old_best_competes(cheap_metric, tmp_path, monkeypatch):
    script(monkeypatch, 1, 2, samples=16)
    run = train(*tiny(), *SHORT, cheap_metric, "train.keep_latest=1", out=tmp_path)
    first = run.best_file.read_bytes()
    script(monkeypatch, 20, 10, samples=32)  # the new model's, then the old best's
    resume(run, "train.kimg=0.012")
    assert (run.best_file.read_bytes(), run.record["best"]["value"]) == (first, 10)
    script(monkeypatch, 5, samples=32)
    resume(run, "train.kimg=0.016")
    assert load(run.best_file).about["kimg"] == 0.016
    assert [path.read_bytes() for path in tmp_path.glob("best-*")] == [first]
    script(monkeypatch, 3, 4, samples=16)
    resume(run, "train.kimg=0.02")
    assert (run.best_file.read_bytes(), run.record["best"]["value"]) == (first, 1)
    assert [kimg_of(path) for path in run.checkpoints] == [0.004, 0.016, 0.02]


def test_a_flattered_score_is_marked_and_does_not_pick_the_best(cheap_metric, tmp_path, monkeypatch, capsys):
    rounds = iter([(1, 9), (9, 1)])

    def score(*_):
        own, other = next(rounds)
        return {"own": Score(own, False, extractor_used_in_training=True), "other": Score(other, False)}

    monkeypatch.setattr(Evaluator, "score", score)
    run = train(*tiny(), *SHORT, cheap_metric, out=tmp_path)
    assert (run.record["best"]["name"], run.record["best"]["kimg"]) == ("other", 0.008)
    assert run.rows[-1]["own/flattered"] and load(run).about["scores"]["own"]["flattered"]
    assert "own 9 (extractor used in training)" in capsys.readouterr().err


def test_a_failed_last_model_is_an_error_that_resuming_mends(run, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space"):
        patch.setattr(SafetensorsFormat, "write", full)
        resume(run, "train.kimg=0.012")
    assert not run.finished and "Finished" not in capsys.readouterr().err
    assert resume(run).finished
    assert load(run).about["kimg"] == 0.012
    assert load(run.best_file).about["kimg"] == run.record["best"]["kimg"]


def test_damaged_models_are_written_again(run, reference):
    for file in (run.model_file, run.best_file):
        file.write_bytes(file.read_bytes()[:-10])
    assert not run.finished and resume(run).finished
    for name in ("model.safetensors", "best.safetensors"):
        assert load(run.path / name).fingerprint == load(reference.path / name).fingerprint


def test_a_failed_last_score_is_an_error_that_resuming_mends(reference, cheap_metric, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="final score failed"):
        patch.setattr(Evaluator, "score", Mock(side_effect=torch.OutOfMemoryError))
        train(*tiny(), *SHORT, cheap_metric, out=tmp_path)
    run = resume(tmp_path)
    assert run.finished and scores(run) == {0.008: scores(reference)[0.008]}
    assert load(run).about["scores"]["fd_test_resnet"]["kimg"] == 0.008
    assert [row["kimg"] for row in run.rows] == [0.004, 0.008]
    assert_same_training(run, reference)


def test_a_score_due_at_an_interruption_is_made_on_resuming(reference, cheap_metric, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(GANModule, "on_train_batch_start", lambda *_: signal.raise_signal(signal.SIGTERM))
        run = train(*tiny(), *SHORT, cheap_metric, out=tmp_path)
    assert not run.finished and not scores(run)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert scores(resume(run)) == scores(reference)
    assert_same_training(run, reference)


@pytest.mark.parametrize("removed", ["checkpoints/*", "checkpoints/*008.ckpt"])
def test_rows_and_grids_outlive_their_checkpoints(run, reference, removed):
    for path in (*run.path.glob(removed), run.model_file, run.best_file):
        path.unlink()
    resume(run)
    (earlier,) = map(Run, run.path.glob("earlier-*"))
    assert earlier.rows == reference.rows
    assert earlier.samples[-1].read_bytes() == reference.samples[-1].read_bytes()
    assert_same_training(run, reference)


def test_an_image_that_vanishes_stops_the_run_with_a_checkpoint(tmp_path, monkeypatch):
    (photos := tmp_path / "photos").mkdir()
    for index in range(4):
        Image.new("L", (16, 16), index).save(photos / f"{index}.png")
    arguments = [*tiny(), f"data.source={photos}", "data.cache=false", "train.workers=0"]
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"0\.png.*stopped at"):
        patch.setattr("time.sleep", lambda _: None)
        patch.setattr(GANModule, "on_train_batch_end", lambda *_: (photos / "0.png").unlink(missing_ok=True))
        train(*arguments, "train.kimg=1", out=tmp_path / "run")
    run = Run(tmp_path / "run")
    assert kimg_of(run.checkpoints[-1]) == run.rows[-1]["kimg"] == load(run).about["kimg"]
    Image.new("L", (16, 16), 0).save(photos / "0.png")
    assert_same_training(resume(run, "train.kimg=0.024"), train(*arguments, out=tmp_path / "whole"))


@pytest.mark.parametrize("released", [False, True])
def test_editing_the_config_does_not_change_the_experiment(run, released):
    if released:
        kept = {key: run.record[key] for key in ("format_version", "kept", "data", "wandb_id")}
        run.record_file.write_text(json.dumps(kept))
    run.config_file.write_text(run.config_file.read_text().replace("beta2: 0.99", "beta2: 0.5"))
    with pytest.raises(UserError, match=r"beta2: 0\.99 there, 0\.5 here"):
        resume(run, "train.kimg=0.012")


def test_a_backbone_may_move_but_not_change(tmp_path):
    import timm
    from safetensors.torch import save_file

    def backbone(path):
        return {
            "discriminator": {
                "backbones": {"cnn": {"model": "test_resnet", "weights": str(path), "taps": [0]}, "vit": None}
            }
        }

    first, other = tmp_path / "first.safetensors", tmp_path / "other.safetensors"
    for path in (first, other):
        save_file(timm.create_model("test_resnet").state_dict(), path)
    projected = [{"discriminator": {"name": "projected", "channel_base": 64}}, "regularizers=null"]
    run = train(*tiny()[:3], *projected, backbone(first), "train.kimg=0.004", out=tmp_path / "run")
    moved = first.rename(tmp_path / "moved.safetensors")
    assert resume(run, backbone(moved)).finished
    other.rename(first)
    with pytest.raises(UserError, match="content differs"):
        resume(run, "train.kimg=0.008")
