"""The callback that counts and times each phase of the benchmark's steps, and then generating."""

import platform
import sys
import time
from collections import Counter, defaultdict
from statistics import median
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer

from sgan_lightning.config.experiment import Experiment
from sgan_lightning.interfaces import StyleGenerator, value_at
from sgan_lightning.runs.arithmetic import FlopCounter
from sgan_lightning.runs.memory import choose_micro_batch
from sgan_lightning.training import GANModule
from sgan_lightning.training.acceleration import EAGER
from sgan_lightning.training.phases import Phase
from sgan_lightning.training.step import Step

WARM_UP_STEPS = 2


class _CountedStep(Step):
    """The first step, in which every phase is due. The compiler would hide its arithmetic."""

    def __init__(self, module: GANModule, watch: "Stopwatch") -> None:
        super().__init__(module)
        self.watch, self.acceleration = watch, EAGER

    def run_phase(self, phase: Phase, micro_batches: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        with FlopCounter() as counter:
            super().run_phase(phase, micro_batches)
        self.watch.flops[phase.name] = counter.flops


class _TimedStep(Step):
    def __init__(self, module: GANModule, watch: "Stopwatch") -> None:
        super().__init__(module)
        self.watch = watch

    def run_phase(self, phase: Phase, micro_batches: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        began = self.watch.now()
        super().run_phase(phase, micro_batches)
        seconds = self.watch.now() - began
        self.watch.phases[phase.name].append(seconds)
        self.watch.within += seconds


class Stopwatch(Callback):
    def __init__(self, experiment: Experiment, steps: int) -> None:
        self.settings, self.steps = experiment.train, steps
        self.phases: dict[str, list[float]] = defaultdict(list)
        self.flops: dict[str, Counter[torch.dtype]] = {}
        self.between: list[float] = []
        self.within = 0.0

    def now(self) -> float:
        torch.get_device_module(self.device).synchronize()
        return time.perf_counter()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = cast(GANModule, pl_module)
        self.device, asked = module.device, self.settings.micro_batch
        self.device_name = (
            torch.cuda.get_device_name(self.device)
            if self.device.type == "cuda"
            else f"{self.device.type} ({platform.machine()})"
        )
        module.micro_batch = choose_micro_batch(self.settings, module) if asked == "auto" else asked
        self.micro_batch = round(value_at(module.micro_batch, module.clock))
        module.make_step = lambda: (_TimedStep if module.clock.steps else _CountedStep)(module, self)  # type: ignore[method-assign]
        self.longest = max(phase.interval for phase in module.phases)
        self.step_began = self.now()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        step, now = cast(GANModule, pl_module).clock.steps, self.now()
        self.between.append(now - self.step_began - self.within)
        self.step_began, self.within = now, 0
        if step == WARM_UP_STEPS:
            self.phases.clear()
            self.between.clear()
            if self.device.type == "cuda":  # cuDNN's search for algorithms has taken all that it could
                torch.cuda.reset_peak_memory_stats(self.device)
        trainer.should_stop = step >= WARM_UP_STEPS + max(self.steps, self.longest)

    @torch.no_grad()
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.peak_memory_mb = peak_memory_mb(self.device)
        generator = cast(GANModule, pl_module).average
        z = torch.randn(self.micro_batch, generator.z_dim, device=self.device)
        labels = torch.eye(1, generator.spec.num_classes, device=self.device).expand(len(z), -1)
        options = {"noise": "const"} if isinstance(generator, StyleGenerator) else {}
        seconds = []
        for _ in range(WARM_UP_STEPS + max(self.steps // 2, 1)):
            began = self.now()
            generator(z, labels, **options)
            seconds.append(self.now() - began)
        self.generate_images_per_s = len(z) / median(seconds[WARM_UP_STEPS:])


def peak_memory_mb(device: torch.device) -> float | None:
    """Of tensors on a GPU; of the whole process on the CPU, where the system tells."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
