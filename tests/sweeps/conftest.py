import sys
from types import SimpleNamespace

import pytest

from sgan_lightning import train
from sgan_lightning.cli import main
from sgan_lightning.evaluation import Evaluator, Score
from sgan_lightning.sweeps import running
from small import tiny


@pytest.fixture(scope="session")
def base():
    return [*tiny("stylegan2"), "train.kimg=0.008"]


@pytest.fixture
def sgan(monkeypatch, capsys):
    def sgan(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["sgan", *map(str, arguments)])
        monkeypatch.setenv("COLUMNS", "200")
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return sgan


@pytest.fixture
def scored(base, monkeypatch):
    """Trains a run whose scores, at every 0.008 kimg, are the values given."""

    def scored(out, values, *settings, higher=False, samples=16):
        scores = ({"fd": Score(value, higher, {"samples": samples})} for value in values)
        monkeypatch.setattr(Evaluator, "check", lambda *_: None)
        monkeypatch.setattr(Evaluator, "score", lambda *_: next(scores))
        schedule = ["train.evaluate_every_kimg=0.008", f"train.kimg={0.008 * len(values):g}"]
        return train(*base, "metrics.fd_resnet18={}", *schedule, *settings, out=out)

    return scored


@pytest.fixture
def commands(monkeypatch):
    """Runs each of a sweep's commands in this process, and lists them."""
    started = []

    def popen(command, *, stderr, **_):
        started.append(command)
        *arguments, _, out = command[command.index("train") + 1 :]
        try:
            status = train(*arguments, out=out).exit_status
        except Exception as error:
            status = 1
            stderr.write(f"Error: {error}\n".encode())
        return SimpleNamespace(poll=lambda: status, send_signal=lambda _: None, wait=lambda: status)

    fake = SimpleNamespace(Popen=popen, DEVNULL=None)
    monkeypatch.setattr(running, "subprocess", fake)
    monkeypatch.setattr(running, "POLL_SECONDS", 0)
    return started
