"""Times the benchmark's steps and their phases."""

import math
import time
from collections import defaultdict
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.profilers import Profiler

from sgan_lightning.training import GANModule
from sgan_lightning.training.speed.dry_runs import synchronized_time
from sgan_lightning.training.trials import peak_memory_mb

WARM_UP_STEPS = 2  # the phases are captured in the first, and the optimisers in the second


class PhaseTimer(Profiler):
    """Marks where each phase begins and ends. On a GPU the marks are events, so it never waits."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.on_gpu = device.type == "cuda"
        self.marks: dict[str, list[Any]] = defaultdict(list)

    def start(self, action_name: str) -> None:
        if action_name.startswith("[phase]"):
            mark: Any = time.perf_counter()
            if self.on_gpu:
                mark = torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
            self.marks[action_name.removeprefix("[phase]")].append(mark)

    stop = start

    def seconds(self) -> dict[str, float]:
        """Add up the time in each phase."""
        totals: dict[str, float] = defaultdict(float)
        for name, marks in self.marks.items():
            for start, end in zip(marks[::2], marks[1::2], strict=True):
                totals[name] += start.elapsed_time(end) / 1000 if self.on_gpu else end - start
        return totals


class Stopwatch(Callback):
    """Times whole cycles of the lazy phases, and waits for the device only at their two ends."""

    def __init__(self, steps: int, device: torch.device) -> None:
        self.steps, self.device, self.phases = steps, device, PhaseTimer(device)

    def now(self) -> float:
        return synchronized_time(self.device)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        cycle = math.lcm(*(phase.interval for phase in cast(GANModule, pl_module).phases))
        self.steps, self.began = math.ceil(self.steps / cycle) * cycle, self.now()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        clock = cast(GANModule, pl_module).clock
        if clock.steps == WARM_UP_STEPS:
            self.phases.marks.clear()
            self.startup_seconds, self.images = self.now() - self.began, -clock.images
            if self.device.type == "cuda":
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats(self.device)
            self.began = self.now()
        if clock.steps == WARM_UP_STEPS + self.steps:
            self.seconds, self.images = self.now() - self.began, self.images + clock.images
            self.peak_memory_mb = peak_memory_mb(self.device)
            trainer.should_stop = True

    def seconds_per_step(self) -> dict[str, float]:
        """Give each phase's share of a step, and the rest as "other"."""
        totals = self.phases.seconds()
        totals["other"] = self.seconds - sum(totals.values())
        return {name: seconds / self.steps for name, seconds in totals.items()}
