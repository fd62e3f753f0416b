"""What a run takes from its config and its surroundings, and what it says."""

import json
import signal
from importlib.metadata import version

import numpy as np
import pytest
import torch
import typer
from lightning.pytorch.strategies import DDPStrategy
from PIL import Image

from sgan_lightning import load, resume, train
from sgan_lightning.cli.train import train as train_command
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.interfaces import Score
from sgan_lightning.models import Model
from sgan_lightning.runs import Run
from sgan_lightning.runs.assembly import build_trainer
from sgan_lightning.runs.launch import preview
from sgan_lightning.training import GANModule
from small import tiny

ONE_STEP = "train.kimg=0.004"


def test_the_configs_callbacks_and_loggers_run_and_an_early_stop_finishes(
    cheap_metric, tmp_path, monkeypatch, capsys
):
    pytest.importorskip("tensorboard")
    values = iter([3, 1, 2, 2, 0.5, 2])
    monkeypatch.setattr(Evaluator, "score", lambda *_: {"fd_test_resnet": Score(next(values), False)})
    watch = {"monitor": "fd_test_resnet"}
    extras = {
        "callbacks": {"early_stopping": watch | {"patience": 2}, "model_checkpoint": watch, "lr_monitor": {}},
        "loggers": {"tensorboard": {}, "csv": {}},
        "optimizers": {"generator": {"name": "rmsprop"}},
        "train": {"kimg": 1, "evaluate_every_kimg": 0.004, "log_every_kimg": 0.004},
    }
    run = train(*tiny(), extras, cheap_metric, out=tmp_path / "run")
    assert run.finished and load(run).about["kimg"] == 0.016 and run.samples
    assert "Finished early" in capsys.readouterr().err
    assert [path.name for path in run.path.glob("top/*/*")] == ["kimg-000000.008.ckpt"]
    assert "lr-RMSprop" in run.rows[1]
    assert "fd_test_resnet" in next(run.path.glob("csv/*/metrics.csv")).read_text()
    assert list(run.path.glob("tensorboard/events.*"))
    assert str(tmp_path).encode() not in run.checkpoints[-1].read_bytes()
    assert resume(run).rows[-1]["kimg"] == 0.016

    run = Run(run.path.rename(tmp_path / "moved"))
    assert resume(run, "callbacks.early_stopping.patience=1").rows[-1]["kimg"] == 0.024
    assert [path.name for path in run.path.glob("top/*/*")] == ["kimg-000000.020.ckpt"]


def test_a_loss_can_be_monitored(tmp_path):
    stopping = "callbacks.early_stopping={monitor: loss/generator, stopping_threshold: 1000}"
    run = train(*tiny(), stopping, "train.log_every_kimg=0.008", out=tmp_path)
    assert run.finished and run.rows[-1]["kimg"] == 0.008


def test_stops_and_timed_checkpoints_use_no_patience_and_change_no_regular_row(tmp_path, monkeypatch):
    never_better = "callbacks.early_stopping={monitor: loss/generator, patience: 2, min_delta: 1000}"
    settings = [*tiny(), never_better, "train.log_every_kimg=0.012", "train.kimg=1"]
    whole = train(*settings, out=tmp_path / "whole")
    saved = train(*settings, "train.checkpoint_every_seconds=1e-9", out=tmp_path / "saved")

    def stop_now_and_then(module, *_):
        if module.clock.steps in (1, 4, 8):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(GANModule, "on_train_batch_start", stop_now_and_then)
    broken = [train(*settings, out=tmp_path / "broken").exit_status for _ in range(3)]
    assert broken == [75, 75, 0]
    for run in (whole, saved, Run(tmp_path / "broken")):
        assert run.finished and run.kimg == 0.036


def test_a_last_score_between_intervals_uses_no_patience(cheap_metric, tmp_path, monkeypatch):
    monkeypatch.setattr(Evaluator, "score", lambda *_: {"fd_test_resnet": Score(1, False)})
    stopping = "callbacks.early_stopping={monitor: fd_test_resnet, patience: 2}"
    run = train(
        *tiny(), cheap_metric, stopping, "train.evaluate_every_kimg=0.008", "train.kimg=0.012", out=tmp_path
    )
    assert resume(run, "train.kimg=1").kimg == 0.024


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("callbacks.early_stopping.monitor=loss/generater", "Did you mean 'loss/generator'"),
        ("optimizers.critic.name=adam", "no such player"),
        ("train.batch=100000000", "past the limit of 16,384"),
    ],
)
def test_mistakes_are_found_at_once(tmp_path, setting, message):
    with pytest.raises(UserError, match=message):
        train(*tiny(), setting, "train.kimg=1000", out=tmp_path)


@pytest.mark.parametrize("content", ["[]", '{"status": "done"}', '{"format_version": "a"}', "a: b"])
def test_another_tools_run_json_is_left_alone(tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(UserError, match=r"run\.json"):
        train(*tiny(), out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_an_array_is_a_source_and_the_run_records_its_code_and_its_console(cheap_metric, tmp_path):
    data = {"data": {"source": np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)}}
    run = train(*tiny(), data, cheap_metric, ONE_STEP, out=tmp_path)
    resume(run, data, "train.kimg=0.008")
    assert [start["kimg"] for start in run.record["starts"]] == [0, 0.004]
    versions = load(run).about["versions"]
    assert (versions["torch"], versions["sgan-lightning"]) == (version("torch"), version("sgan-lightning"))
    log = (tmp_path / "console.log").read_text(encoding="utf-8")
    assert all(words in log for words in ("Data: 8", "Resuming", str(run.best_file), str(run.model_file)))


def test_grids_of_a_model_of_label_vectors_take_the_training_labels(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    labels = [[f"{index}.png", [index + 5, 40.5]] for index in range(4)]
    for name, _ in labels:
        Image.new("L", (16, 16), int(name[0])).save(photos / name)
    (photos / "dataset.json").write_text(json.dumps({"labels": labels}))
    run = train(*tiny(), f"data.source={photos}", "data.conditional=true", ONE_STEP, out=tmp_path / "run")
    model = load(run, "cpu")
    assert model.labels(range(4)).tolist() == [vector for _, vector in labels]
    grid = Image.open(run.samples[-1]).tobytes()
    assert grid == model.grid().tobytes() != Model(model.generator).grid().tobytes()


def test_a_run_that_ends_while_growing_fails_with_a_model_and_can_be_extended(tmp_path, capsys):
    with pytest.raises(typer.Exit) as ended:
        train_command([*tiny("pggan"), ONE_STEP], out=tmp_path)
    said = capsys.readouterr().err
    assert ended.value.exit_code == 1
    assert said.count("before the networks have grown") == 2 and "Finished" not in said
    assert load(tmp_path, "cpu").generate([0]).shape[-1] == 16
    assert resume(tmp_path).exit_status == 1
    assert resume(tmp_path, "train.kimg=0.024").exit_status == 0


def test_a_token_in_the_address_of_the_model_is_written_nowhere(tmp_path, monkeypatch):
    model = train(*tiny(), ONE_STEP, out=tmp_path / "first").model_file
    monkeypatch.setattr("sgan_lightning.runs.transfer.locate", lambda *_, **__: model)
    settings = [
        *tiny(),
        "train.init_from=https://models.invalid/a.safetensors?token=s3cret",
        "wandb.mode=offline",
    ]
    run = train(*settings, ONE_STEP, out=tmp_path / "run")
    assert train(*settings, "train.kimg=0.008", out=run).finished and resume(run, "train.kimg=0.012").finished
    assert run.experiment.train.init_from == "https://models.invalid/a.safetensors"
    assert not [path for path in run.path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


SLURM = {"SLURM_JOB_NAME": "job", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1", "GROUP_RANK": "0"}
SRUN = SLURM | {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_PROCID": "1", "SLURM_LOCALID": "1"}


def trainer_in(monkeypatch, environment, *settings):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(
        "lightning.fabric.utilities.rank_zero.rank_zero_only.rank", 0
    )  # so that it is put back
    return build_trainer(preview(*tiny(), *settings))


@pytest.mark.parametrize(
    ("environment", "rank", "spawns"),
    [
        (SLURM | TORCHRUN | {"SLURM_NTASKS": "1"}, 1, False),
        (SLURM | {"SLURM_NTASKS": "1"}, 0, True),
        (SRUN, 1, False),
    ],
)
def test_each_launcher_gives_two_ranks(monkeypatch, environment, rank, spawns):
    trainer = trainer_in(monkeypatch, environment, "trainer.devices=2")
    assert (trainer.world_size, trainer.global_rank, trainer.local_rank) == (2, rank, rank)
    assert trainer.strategy.cluster_environment.creates_processes_externally != spawns


@pytest.mark.parametrize(("environment", "devices"), [(SRUN, 4), (TORCHRUN, 1)])
def test_a_launcher_that_disagrees_with_the_config_is_refused(monkeypatch, environment, devices):
    with pytest.raises(UserError, match="Make them agree"):
        trainer_in(monkeypatch, environment, f"trainer.devices={devices}")


@pytest.mark.parametrize(("available", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_use_gloo_where_there_is_no_nccl(monkeypatch, available, backend):
    experiment = preview(*tiny(), "trainer.accelerator=cuda", "trainer.devices=2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("sgan_lightning.runs.assembly.choose_device", lambda name, *_: torch.device(name))
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: available)
    monkeypatch.setattr("sgan_lightning.runs.assembly.Trainer", lambda strategy, **_: strategy)
    strategy = build_trainer(experiment)
    assert isinstance(strategy, DDPStrategy) and strategy.process_group_backend == backend
