import signal
import subprocess
import time
from unittest.mock import MagicMock, call

import pytest
import torch

from sgan_lightning import sweep, train
from sgan_lightning.errors import UserError
from sgan_lightning.runs import Run, launch
from sgan_lightning.sweeps import running
from small import SGAN, assert_same_training


def test_it_survives_a_failure_and_continues_with_what_is_left(sgan, base, commands, tmp_path, monkeypatch):
    def feed(experiment, images, original=launch._feed):
        if experiment.config["seed"] == 0:
            raise MemoryError("out of memory")
        return original(experiment, images)

    arguments = ["sweep", *base, "--grid", "seed=0,1", "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(launch, "_feed", feed)
        printed = sgan(*arguments, status=1)
    assert "seed-0: Error: out of memory" in printed.err
    assert "not started" in printed.out
    assert Run(tmp_path / "seed-1").finished

    sgan(*arguments)
    assert [command[-1][-6:] for command in commands] == ["seed-0", "seed-1", "seed-0"]
    assert (tmp_path / "comparison.html").is_file()
    with pytest.raises(UserError, match="different experiment"):
        sweep(*base, "loss=hinge", grid={"seed": [0]}, out=tmp_path)
    with pytest.raises(UserError, match="data is not what"):
        sweep(*base, "data.max_images=20", grid={"seed": [0]}, out=tmp_path)


def test_an_index_trains_one_run_as_train_would(sgan, base, commands, tmp_path):
    arguments = ["sweep", *base, "--arm", "plain:", "--arm", "other: loss=hinge seed=3", "--out", tmp_path]
    sgan(*arguments, "train.max_seconds=1e-9", "--index", 1, status=75)
    sgan(*arguments, "--index", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["other"]
    assert sgan(*arguments, "--dry-run").out.splitlines() == [
        f"0\t{tmp_path / 'plain'}\tto train",
        f"1\t{tmp_path / 'other'}\tfinished",
    ]
    assert "finished" not in sgan(*arguments, "train.kimg=1", "--dry-run").out
    assert_same_training(
        Run(tmp_path / "other"), train(*base, "loss=hinge", "seed=3", out=tmp_path / "alone")
    )


def test_the_datasets_library_draws_no_bar_of_its_own(sgan, base, tmp_path, monkeypatch):
    monkeypatch.setenv("SGAN_CACHE", str(tmp_path / "cache"))
    printed = sgan("sweep", *base, "--grid", "seed=0", "--dry-run", "--out", tmp_path / "study").err
    assert list(tmp_path.glob("cache/unpacked/*")) and "Generating" not in printed


def test_a_misspelt_best_by_stops_it_before_any_run(base, cheap_metric, commands, tmp_path):
    with pytest.raises(UserError, match="no metric gives 'fd_test_resnt'"):
        sweep(*base, cheap_metric, "train.best_by=fd_test_resnt", grid={"seed": [0, 1]}, out=tmp_path)
    assert not commands


def test_a_token_reaches_its_run_but_no_file_or_name(base, commands, tmp_path, monkeypatch):
    model, asked = train(*base, out=tmp_path / "first").model_file, []
    monkeypatch.setattr("sgan_lightning.runs.transfer.locate", lambda name, **_: asked.append(name) or model)
    address = "https://models.invalid/a.safetensors?token=s3cret"
    assert sweep(*base, grid={"train.init_from": [address]}, out=tmp_path / "study").finished
    assert set(asked) == {address}
    for path in (tmp_path / "study").rglob("*"):
        assert "s3cret" not in path.name and (path.is_dir() or b"s3cret" not in path.read_bytes())


def test_each_gpu_gets_a_run(base, commands, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "choose_device", torch.device)
    monkeypatch.setattr(launch, "_launch", lambda experiment, run: run)
    sweep(*base, grid={"seed": [0, 1, 2]}, devices=[3, "cuda:1"], out=tmp_path)
    assert [command[-4:-2] for command in commands] == [
        ["trainer.accelerator=cuda", f"trainer.devices=[{index}]"] for index in (3, 1, 3)
    ]


@pytest.mark.slow
def test_real_processes_run_side_by_side_and_a_signal_saves_them_all(base, tmp_path):
    options = ["--grid", "seed=0,1,2", "--devices", "cpu,cpu", "--out", str(tmp_path)]
    runs = [Run(tmp_path / f"seed-{seed}") for seed in range(3)]
    with subprocess.Popen(
        [*SGAN, "sweep", *base, "train.kimg=99", "train.log_every_kimg=0.004", *options]
    ) as process:
        try:
            while process.poll() is None and not all(run.rows for run in runs[:2]):
                assert not runs[2].path.exists()
                time.sleep(0.1)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 75
    assert [bool(run.checkpoints) for run in runs] == [True, True, False]

    kimg = max(run.rows[-1]["kimg"] for run in runs[:2]) + 0.004
    result = sweep(*base, f"train.kimg={kimg}", grid={"seed": [0]}, out=tmp_path)
    assert result.finished
    assert "Resuming" in (runs[0].path / "train.log").read_text()
    assert result.comparison.page_file.is_file()


def test_on_windows_a_run_is_asked_to_stop_with_ctrl_break(base, tmp_path, monkeypatch):
    process = MagicMock(**{"poll.side_effect": KeyboardInterrupt})
    popen = MagicMock(return_value=process)
    monkeypatch.setattr(running, "subprocess", MagicMock(Popen=popen, CREATE_NEW_PROCESS_GROUP=512))
    monkeypatch.setattr(running, "POLL_SECONDS", 0)
    monkeypatch.setattr(signal, "CTRL_BREAK_EVENT", 1, raising=False)
    with pytest.raises(KeyboardInterrupt):
        sweep(*base, grid={"seed": [0]}, out=tmp_path)
    assert popen.call_args.kwargs["creationflags"] == 512
    assert process.method_calls[-2:] == [call.send_signal(1), call.wait()]
