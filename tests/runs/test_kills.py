"""Kills at random moments. SGAN_KILLS=200 makes the full check."""

import gc
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter

import pytest

from evaluation.toys import Quarters
from sgan_lightning import load, train
from sgan_lightning.config.compose import compose
from sgan_lightning.runs import Run
from small import assert_same_training, tiny

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="forks")]
BUSY = {
    "log_every_kimg": 0.004,
    "checkpoint_every_kimg": 0.008,
    "evaluate_every_kimg": 0.012,
    "keep_latest": 1,
}


def outcome(run):
    """All but the timings."""
    rows = [(row["kimg"], row["loss/generator"], row.get("fd_quarters")) for row in run.rows]
    models = [load(file, "cpu").fingerprint for file in (run.model_file, run.best_file)]
    return rows, models, run.record["best"]


def attempt(config, run, number, seconds):
    """Train in a fork, which starts at once and is signalled after that much CPU time. True if it was."""
    context = multiprocessing.get_context("fork")
    sent = context.RawValue("b")

    def strike(*_):
        sent.value = 1
        os.kill(os.getpid(), number)

    def work():
        gc.disable()  # it would copy all of the parent's memory
        signal.signal(signal.SIGPROF, strike)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        train(config, out=run)
        signal.setitimer(signal.ITIMER_PROF, 0)

    (child := context.Process(target=work)).start()
    child.join()
    assert child.exitcode in (0, -number)
    return sent.value


def test_a_run_killed_at_any_moment_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr("sgan_plugins.metrics.common.find_extractor", lambda *_: Quarters())
    config = compose([*tiny(), {"train": BUSY}, "metrics.fd={features: quarters, samples: 8}"])
    whole = train(config, out=tmp_path / "whole")
    began = time.process_time()
    train(config, out=tmp_path / "timed")
    length = time.process_time() - began
    draws, kills, runs = random.Random(0), Counter(), 0
    while kills.total() < int(os.environ.get("SGAN_KILLS", "20")):
        run, runs = Run(tmp_path / str(runs)), runs + 1
        while not (run.started and run.finished):
            number = draws.choice([signal.SIGKILL, signal.SIGTERM])
            kills[number.name] += attempt(config, run, number, draws.uniform(0.001, length))
        assert_same_training(run, whole)
        assert outcome(run) == outcome(whole), run
    print(f"{dict(kills)} over {runs} runs")
