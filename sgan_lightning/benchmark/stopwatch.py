"""The callback that times the benchmark's steps."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer

from sgan_lightning.training import GANModule
from sgan_lightning.training.batches import Batch
from sgan_lightning.training.fast_paths import FastPaths
from sgan_lightning.training.phases import Phase

WARM_UP_STEPS = 2  # the phases are captured in the first, and the optimisers in the second


class Stopwatch(Callback):
    """Waits for the device only at the two ends. Between them lie whole cycles of the lazy phases."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.marks: list[tuple[str, Any, Any]] = []

    def now(self) -> float:
        torch.get_device_module(self.device).synchronize()
        return time.perf_counter()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        cycle = math.lcm(*(phase.interval for phase in cast(GANModule, pl_module).phases))
        self.device, self.steps = pl_module.device, math.ceil(self.steps / cycle) * cycle
        self.began = self.now()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        module = cast(GANModule, pl_module)
        assert module.step and module.step.paths
        if module.clock.steps == WARM_UP_STEPS:
            module.step.run_phase = self._marking(module.step.run_phase)  # type: ignore[method-assign]
            self.startup_seconds, self.images = self.now() - self.began, -module.clock.images
            if self.device.type == "cuda":
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats(self.device)
            self.began = self.now()
        if module.clock.steps == WARM_UP_STEPS + self.steps:
            self.seconds, self.images = self.now() - self.began, self.images + module.clock.images
            self.peak_memory_mb, self.paths = peak_memory_mb(self.device), module.step.paths
            self.replayed = list(self.paths.replayed.graphs) if self.paths.replayed else []
            trainer.should_stop = True

    def seconds_per_step(self) -> dict[str, float]:
        """Each phase's share, and the rest."""
        totals: dict[str, float] = defaultdict(float)
        for name, start, end in self.marks:
            totals[name] += start.elapsed_time(end) / 1000 if self.device.type == "cuda" else end - start
        totals["other"] = self.seconds - sum(totals.values())
        return {name: seconds / self.steps for name, seconds in totals.items()}

    def _marking(self, run: Callable[..., None]) -> Callable[..., None]:
        def run_phase(paths: FastPaths, phase: Phase, micro_batches: list[Batch]) -> None:
            start = self._mark()
            run(paths, phase, micro_batches)
            self.marks.append((phase.name, start, self._mark()))
            self.micro_batch = micro_batches[0]

        return run_phase

    def _mark(self) -> Any:
        if self.device.type != "cuda":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event


def peak_memory_mb(device: torch.device) -> float | None:
    """What PyTorch holds on a GPU, graphs included; the whole process on a CPU, where the system tells."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 2**20
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
