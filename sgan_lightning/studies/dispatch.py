"""Trains a sweep's runs, each in a process of its own, so that a crash or a leak ends with its run."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack

import torch

from sgan_lightning.callbacks.stop import StopRequest
from sgan_lightning.console import progress, say, warn
from sgan_lightning.devices import choose_device
from sgan_lightning.files import write_text
from sgan_lightning.runs import Run
from sgan_lightning.studies.planning import PLANNED, Job

LOG = "train.log"
UNFINISHED = 75  # the exit status of a run that saved and stopped
POLL_SECONDS = 1


def placement(device: str | int) -> list[str]:
    """The overrides that put a run on one device. A bare number is a GPU's."""
    chosen = choose_device(f"cuda:{device}" if str(device).isdecimal() else str(device))
    devices = [chosen.index or 0] if chosen.type == "cuda" else 1
    return [f"trainer.accelerator={chosen.type}", f"trainer.devices={devices}"]


def start(job: Job, overrides: Sequence[str], threads: int | None) -> subprocess.Popen[bytes]:
    folder = job.run.path.resolve()
    write_text(folder / PLANNED, job.experiment.to_yaml())
    command = [sys.executable, "-m", "sgan_lightning", "train", str(folder / PLANNED), *overrides]
    share = {"OMP_NUM_THREADS": str(threads)} if threads else {}
    with (folder / LOG).open("ab") as log:
        return subprocess.Popen(
            [*command, "--out", str(folder)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=share | dict(os.environ),
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )


def ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    """On Windows SIGTERM kills at once, and only Ctrl-Break, sent to its own group, lets a run save."""
    process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))


class Dispatcher:
    """Keeps one run going in each slot, which is a list of overrides. A signal stops and saves them all."""

    def __init__(self, jobs: Sequence[Job], slots: Sequence[Sequence[str]]) -> None:
        self.jobs, self.slots = jobs, slots
        self.waiting = deque(job for job in jobs if not job.finished)
        self.finished = len(jobs) - len(self.waiting)
        self.running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
        self.failures: dict[str, str] = {}
        self.stop = StopRequest()

    def train(self) -> None:
        total, shown = 100 * len(self.waiting), 0
        seen: dict[str, int] = {}
        with ExitStack() as stack:
            stack.enter_context(self.stop)
            stack.callback(self._stop_all)
            advance = stack.enter_context(
                progress(f"Training {len(self.waiting)} run(s), in percent of one", total)
            )
            while (self.waiting or self.running) and not self.stop.received:
                self._fill()
                time.sleep(POLL_SECONDS)
                seen |= {job.name: _percent_done(job.run) for job, _ in self.running.values()}
                advance(sum(seen.values()) - shown)
                shown = sum(seen.values())
                self._collect()

    def _fill(self) -> None:
        threads = max(torch.get_num_threads() // len(self.slots), 1) if len(self.slots) > 1 else None
        for slot, overrides in enumerate(self.slots):
            if slot not in self.running and self.waiting:
                job = self.waiting.popleft()
                say(f"Starting {job.name}. Its output goes to {job.run.path / LOG}")
                self.running[slot] = job, start(job, overrides, threads)

    def _collect(self) -> None:
        for slot, (job, process) in list(self.running.items()):
            if (status := process.poll()) is None:
                continue
            del self.running[slot]
            if job.finished:
                self.finished += 1
                say(f"Finished {job.name}: {self.finished} of {len(self.jobs)}.")
            elif status == UNFINISHED or self.stop.received:
                say(f"{job.name} stopped, unfinished.")
            else:
                self.failures[job.name] = _cause(job, status)
                warn(f"{job.name} failed, and the sweep goes on: {self.failures[job.name]}")

    def _stop_all(self) -> None:
        for _, process in self.running.values():
            ask_to_stop(process)
        for _, process in self.running.values():
            process.wait()


def _percent_done(run: Run) -> int:
    return min(round(100 * rows[-1]["kimg"] / run.experiment.train.kimg), 100) if (rows := run.rows) else 0


def _cause(job: Job, status: int) -> str:
    if status < 0:
        return f"killed by signal {-status}."
    output = (job.run.path / LOG).read_text(encoding="utf-8", errors="replace")
    return output.strip().rpartition("\n")[2] or f"exit status {status}."
