"""Real processes: signals, kills, workers and several ranks on loopback."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path

import psutil
import pytest
import torch
from PIL import Image

from sgan_lightning import resume, train
from sgan_lightning.cli import main
from sgan_lightning.runs import Run
from sgan_lightning.training import GANModule
from small import SGAN, assert_same_training, tiny, training_state

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")]
ENDLESS = ["train.kimg=1000", "train.log_every_kimg=0.008"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
PATIENCE = 600


@pytest.fixture
def start():
    """Starts commands in sessions of their own, and leaves none of their processes behind."""
    started = []
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        loopback = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    loopback["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"

    def start(*command, **environment):
        started.append(
            subprocess.Popen(command, env=os.environ | loopback | environment, start_new_session=True)
        )
        return started[-1]

    start.port, start.loopback = loopback["MASTER_PORT"], loopback
    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, *processes):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in processes)
        time.sleep(0.05)


def two_nodes(start, run, *settings):
    arguments = [*tiny(), *ENDLESS, "train.batch=8", "trainer.num_nodes=2", *settings, "--out", run]
    nodes = [start(*SGAN, "train", *arguments, NODE_RANK=str(rank)) for rank in range(2)]
    wait_until(lambda: len(run.rows) > 2, *nodes)
    return nodes


@pytest.mark.parametrize(("name", "workers"), [("SIGINT", 0), ("SIGTERM", 1), ("SIGUSR1", 0)])
def test_a_signal_to_the_job_finishes_the_step_and_saves(start, tmp_path, name, workers):
    run = Run(tmp_path / "run")
    process = start(*SGAN, "train", *tiny(), *ENDLESS, f"train.workers={workers}", "--out", run)
    wait_until(lambda: run.rows, process)
    os.killpg(process.pid, getattr(signal, name))
    assert process.wait(PATIENCE) == 75
    assert_same_training(run, train(*tiny(), f"train.kimg={run.rows[-1]['kimg']}", out=tmp_path / "whole"))


def test_a_killed_run_leaves_no_lock_and_resumes_exactly(start, tmp_path):
    run = Run(tmp_path / "run")
    process = start(*SGAN, "train", *tiny(), *ENDLESS, "train.checkpoint_every_kimg=0.004", "--out", run)
    wait_until(lambda: len(run.rows) > 2, process)
    process.kill()
    process.wait()
    end = f"train.kimg={run.rows[-1]['kimg'] + 0.016}"
    assert_same_training(resume(run, end), train(*tiny(), end, out=tmp_path / "whole"))
    logged = [row["kimg"] for row in run.rows]
    assert logged == sorted(set(logged))


def test_two_ranks_equal_one_process_with_two_micro_batches(start, tmp_path):
    script = Path(__file__).with_name("same_draws.py")
    assert start(*TORCHRUN, f"--master-port={start.port}", script, tmp_path, "2").wait(PATIENCE) == 0
    assert start(sys.executable, script, tmp_path, "1").wait(PATIENCE) == 0
    first, second, alone = (torch.load(tmp_path / f"{name}.pt") for name in ("0-of-2", "1-of-2", "0-of-1"))
    torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)
    torch.testing.assert_close(first["gradients"], alone["gradients"])
    torch.testing.assert_close(first["weights"], alone["weights"])
    assert first["p"] == alone["p"] != 0.4


def test_two_devices_resume_exactly_and_then_on_one(start, cheap_metric, tmp_path):
    scored = [cheap_metric, "train.checkpoint_every_kimg=0.016"]
    run, branch = Run(tmp_path / "run"), Run(tmp_path / "branch")
    arguments = [*tiny(), *scored, "train.batch=8", "train.kimg=0.032", "trainer.devices=2"]
    assert start(*SGAN, "train", *arguments, "--out", run).wait(PATIENCE) == 0
    assert start(*SGAN, "resume", run, "--from", "0.016", "--out", branch).wait(PATIENCE) == 0
    assert_same_training(run, branch)
    first, second = training_state(run)["random"]
    assert not torch.equal(first["cpu"], second["cpu"])
    assert [row["kimg"] for row in resume(run, "trainer.devices=1", "train.kimg=0.04").rows] == [
        0.016,
        0.032,
        0.04,
    ]


def test_a_signal_to_one_node_stops_both_with_a_checkpoint(start, tmp_path):
    run = Run(tmp_path)
    nodes = two_nodes(start, run)
    nodes[1].terminate()
    assert [node.wait(PATIENCE) for node in nodes] == [75, 75]
    state = training_state(run)
    assert (len(state["random"]), state["clock"]["images"]) == (2, round(run.rows[-1]["kimg"] * 1000))


@pytest.mark.parametrize("options", [[], ["--signals-to-handle=SIGTERM,SIGUSR1"]])
def test_sigusr1_to_torchrun_saves_the_run(start, tmp_path, options):
    run = Run(tmp_path)
    torchrun = [*TORCHRUN, f"--master-port={start.port}", *options, "-m", "sgan_lightning"]
    process = start(*torchrun, "train", *tiny(), *ENDLESS, "train.batch=8", "trainer.devices=2", "--out", run)
    wait_until(lambda: run.rows, process)
    ranks = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGUSR1)
    try:
        wait_until(lambda: "Stopped, unfinished" in (run.path / "console.log").read_text(encoding="utf-8"))
    finally:
        for rank in ranks:  # torchrun starts them in sessions of their own
            with suppress(psutil.NoSuchProcess):
                rank.kill()
    assert len(training_state(run)["random"]) == 2


def test_a_launcher_like_windows_sgan_exe_starts_a_second_rank(start, tmp_path):
    """It is a zip file with a __main__.py, which cuts the .exe from its own name."""
    (script,) = entry_points(group="console_scripts", name="sgan")
    with zipfile.ZipFile(tmp_path / "sgan.exe", "w") as exe:
        rename = "import sys; sys.argv[0] = sys.argv[0].removesuffix('.exe')"
        exe.writestr("__main__.py", f"{rename}; import {script.module} as cli; cli.{script.attr}()")
    arguments = [*tiny(), "train.batch=8", "trainer.devices=2", "--out", tmp_path / "run"]
    assert start(sys.executable, tmp_path / "sgan.exe", "train", *arguments).wait(PATIENCE) == 0


def test_a_dead_rank_ends_the_run(start, tmp_path):
    nodes = two_nodes(start, Run(tmp_path))
    nodes[1].kill()
    assert nodes[0].wait(PATIENCE) not in (0, 75)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_under_srun_one_task_reports_and_an_unreadable_image_saves_all(
    start, cheap_metric, tmp_path, monkeypatch
):
    (photos := tmp_path / "photos").mkdir()
    for index in range(8):
        Image.new("L", (16, 16), 30 * index).save(photos / f"{index}.png")
    run = Run(tmp_path / "run")
    settings = [
        f"data.source={photos}",
        "data.cache=false",
        "train.workers=0",
        "train.batch=8",
        "trainer.devices=2",
    ]

    def task(rank, *arguments):
        job = {"NTASKS": 2, "NTASKS_PER_NODE": 2, "PROCID": rank, "LOCALID": rank, "NODEID": 0}
        os.environ.update(start.loopback | {f"SLURM_{name}": str(value) for name, value in job.items()})
        sys.argv = ["sgan", "train", *tiny(), cheap_metric, *settings, *arguments, "--out", str(run.path)]
        main()

    def srun(*arguments):
        fork = multiprocessing.get_context("fork").Process
        tasks = [fork(target=task, args=(rank, *arguments), daemon=True) for rank in range(2)]
        for each in tasks:
            each.start()
        for each in tasks:
            each.join(PATIENCE)
        return [each.exitcode for each in tasks]

    # Five steps, since the ranks' vote to stop is counted two steps after it is cast.
    assert srun("train.kimg=0.04", "train.max_seconds=1e-9") == [75, 0]
    assert srun("train.kimg=0.04") == [0, 0]
    assert run.finished and run.best_file.is_file()
    monkeypatch.setattr(
        GANModule, "on_train_batch_end", lambda *_: (photos / "0.png").unlink(missing_ok=True)
    )
    assert srun("train.kimg=1") == [1, 1]
    assert training_state(run)["clock"]["images"] > 40
