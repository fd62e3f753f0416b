"""Trains a sweep's runs, each in a process of its own, so that a crash ends only that run."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch

from sgan_lightning.callbacks.stop import StopRequest
from sgan_lightning.config.layers import ConfigSource
from sgan_lightning.console import progress, say, warn
from sgan_lightning.data import open_images
from sgan_lightning.devices import choose_device
from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder, write_text
from sgan_lightning.reports.comparing import Comparison, compare, is_replaceable
from sgan_lightning.runs import checks, transfer
from sgan_lightning.runs.folder import PLANNED, UNFINISHED, Run
from sgan_lightning.sweeps.planning import Design, PlannedRun, checking
from sgan_lightning.sweeps.space import Arm, as_override

LOG, POLL_SECONDS = "train.log", 1


@dataclass
class Sweep:
    """A sweep's runs, and what came of them. `sweep` returns one."""

    path: Path
    jobs: list[PlannedRun]
    failures: dict[str, str] = field(default_factory=dict)  # each failed run's name, and its log's last line
    comparison: Comparison | None = None

    @property
    def runs(self) -> list[Run]:
        return [job.run for job in self.jobs]

    @property
    def finished(self) -> bool:
        return all(job.finished for job in self.jobs)


def sweep(
    *configs: ConfigSource,
    arms: Mapping[str, Arm] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    random: Mapping[str, Any] | None = None,
    trials: int | None = None,
    out: str | os.PathLike[str] | None = None,
    devices: Sequence[str | int] = (),
    index: int | None = None,
    dry_run: bool = False,
) -> Sweep:
    """Train every run of a sweep that has not finished, and compare them.

    >>> sweep("demo/stylegan2-ada", grid={"loss": ["nonsaturating", "hinge"], "seed": [0, 1]})

    Args:
        configs: What the runs share, as `train` takes it. One may be a sweep file.
        arms: Named alternatives, each with its own configs and overrides.
        grid: The values of each key. Every combination is run.
        random: For each key, the choices or the range to draw from.
        trials: How many times to draw from `random`.
        out: The folder for the runs and their comparison.
        devices: The devices on which runs train at once; by default they train in turn, as `trainer` says.
        index: The only run to train, counting from 0. Nothing is compared then.
        dry_run: Whether to check the runs and train none.
    """
    design = Design(configs, {"arms": arms, "grid": grid, "random": random, "trials": trials})
    folder = out_folder(out) if out else design.default_folder()
    if Run(folder).started:
        raise UserError(f"{folder} is a run folder. Choose another --out for the sweep.")
    jobs = design.jobs(folder)
    if index is not None:
        if not 0 <= index < len(jobs):
            raise UserError(f"The sweep's runs are numbered from 0 to {len(jobs) - 1}, not {index}.")
        jobs = [jobs[index]]
    slots, result = [_placement(device) for device in devices] or [[]], Sweep(folder, jobs)
    images = _check(jobs)
    if dry_run:
        return result
    with StopRequest() as stop:
        _train(result, slots, images, stop)
    if index is None and not stop.received and any(run.started for run in result.runs):
        try:
            result.comparison = compare(*result.runs, out=folder, overwrite=is_replaceable(folder))
        except UserError as error:
            warn(f"The runs are not compared: {error}")
    return result


def _check(jobs: Sequence[PlannedRun]) -> int:
    """Raise `UserError` if any run cannot start. Return how many images are left to train on."""
    opened, tried, left = cache(open_images), set[str](), 0
    with progress("Checking", len(jobs), "runs") as advance:
        for job in jobs:
            with checking(job.name):
                experiment, images, _ = checks.check_folder(job.experiment, job.run, opened)
                if not job.finished:
                    checks.check_launch(experiment, images, job.run, tried)
                    left += round(1000 * (experiment.train.last_kimg - job.run.kimg))
                elif experiment.config["metrics"] != job.run.experiment.config["metrics"]:
                    warn(
                        f"{job.name} has finished, and keeps the scores of its old metrics. "
                        "For the new ones, raise train.kimg or use `sgan evaluate`."
                    )
            advance(1)
    return left


def _train(result: Sweep, slots: Sequence[Sequence[str]], images: int, stop: StopRequest) -> None:
    """Keep one run going in each slot, which is a list of overrides. A signal stops and saves them all."""
    waiting = deque(job for job in result.jobs if not job.finished)
    running: dict[int, tuple[PlannedRun, subprocess.Popen[bytes]]] = {}
    shown = {job.name: round(1000 * job.run.kimg) for job in waiting}
    try:
        with progress("Training", images) as advance:
            while (waiting or running) and not stop.received:
                for slot in [slot for slot in range(len(slots)) if slot not in running][: len(waiting)]:
                    running[slot] = waiting[0], _start(waiting.popleft(), slots[slot], len(slots))
                time.sleep(POLL_SECONDS)
                for slot, (job, process) in list(running.items()):
                    for row in job.run.rows[-1:]:
                        advance(round(1000 * row["kimg"]) - shown[job.name])
                        shown[job.name] = round(1000 * row["kimg"])
                    if (status := process.poll()) is not None:
                        del running[slot]
                        _report(result, job, UNFINISHED if stop.received else status)
    finally:
        for _, process in running.values():
            # On Windows SIGTERM kills at once, and only Ctrl-Break, sent to its own group, lets a run save.
            process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))
        for _, process in running.values():
            process.wait()


def _placement(device: str | int) -> list[str]:
    """Return the overrides that put a run on one device. A bare number is a GPU's."""
    chosen = choose_device(f"cuda:{device}" if str(device).isdecimal() else str(device))
    devices = [chosen.index or 0] if chosen.type == "cuda" else 1
    return [f"trainer.accelerator={chosen.type}", f"trainer.devices={devices}"]


def _start(job: PlannedRun, overrides: Sequence[str], slots: int) -> subprocess.Popen[bytes]:
    folder, written = job.run.path.resolve(), transfer.without_secrets(job.experiment)
    write_text(folder / PLANNED, written.to_yaml())
    if written != job.experiment:
        overrides = [as_override("train.init_from", job.experiment.train.init_from), *overrides]
    command = [sys.executable, "-m", "sgan_lightning", "train", str(folder / PLANNED), *overrides]
    share = {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // slots, 1))} if slots > 1 else {}
    say(f"Starting {job.name}. Its output goes to {job.run.path / LOG}")
    with (folder / LOG).open("ab") as log:
        return subprocess.Popen(
            [*command, "--out", str(folder)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=share | dict(os.environ),
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )


def _report(result: Sweep, job: PlannedRun, status: int) -> None:
    """Say how a run's process ended, and note the cause if it failed."""
    if job.finished:
        say(f"Finished {job.name}.")
    elif status == UNFINISHED:
        say(f"{job.name} stopped, unfinished.")
    else:
        output = (job.run.path / LOG).read_text(encoding="utf-8", errors="replace")
        last_line = output.strip().rpartition("\n")[2] or f"It exited with status {status}."
        result.failures[job.name] = f"It was killed by signal {-status}." if status < 0 else last_line
        warn(f"{job.name} failed, and the sweep goes on. {result.failures[job.name]}")
