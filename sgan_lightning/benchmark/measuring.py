"""Times real training steps, counts their arithmetic, and times generating."""

import math
import platform
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.profilers import Profiler
from torch import Tensor

from sgan_lightning.benchmark.arithmetic import FlopCounter, peak_flops_per_s
from sgan_lightning.config.compose import compose, merge
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.layers import ConfigSource
from sgan_lightning.data import inspect_images
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.data.report import LEFT_OUT
from sgan_lightning.graphs import call_eagerly
from sgan_lightning.interfaces import Batch, Clock, Generator, StyleGenerator, value_at
from sgan_lightning.runs import transfer
from sgan_lightning.runs.assembly import build_trainer, quiet_lightning
from sgan_lightning.runs.checks import checked_module
from sgan_lightning.training import GANModule
from sgan_lightning.training.batches import unpack
from sgan_lightning.training.phases import LATE, active, due
from sgan_lightning.training.speed.dry_runs import synchronized_time
from sgan_lightning.training.speed.replay import obstacles
from sgan_lightning.training.step import Step
from sgan_lightning.training.trials import peak_memory_mb

HELD_P = 0.5
WARM_UP_STEPS = 2  # the phases are captured in the first, and the optimisers in the second
WARM_UP_ROUNDS, ROUNDS = 1, 3  # of generating


def benchmark(*configs: ConfigSource, steps: int = 32) -> dict[str, Any]:
    """Time real steps on one device, late in the schedules, with adaptive augmentation held at p = 0.5."""
    config = compose(configs, transfer.inherited)
    source, most = (config.get("data", {}).get(key) for key in ("source", "max_images"))
    data = {"source": source or "sample", "max_images": 256, "expected_images": None}
    experiment = Experiment.validate(merge(config, {"data": data, "trainer": {"devices": 1, "num_nodes": 1}}))
    images, report = inspect_images(experiment.data)
    memory_after_imports = peak_memory_mb(torch.device("cpu"))  # the plugins' and the data reader's too
    # A run's length may follow from the whole set, of which only these few images are read.
    count = report.images + report.ignored.get(LEFT_OUT, 0)
    experiment = experiment.derive(images.spec, min(count, most) if isinstance(most, int) else count)
    module, settings = checked_module(experiment, images, 1), experiment.train
    module.clock = Clock(LATE, resolution=images.spec.resolution)
    module.planned_kimg = module.clock.kimg + settings.kimg
    for augmentation in module.augmentations.values():
        augmentation.hold(HELD_P)

    batch = round(value_at(settings.batch, module.clock))
    with quiet_lightning():
        trainer = build_trainer(experiment)
        watch = Stopwatch(steps, trainer.strategy.root_device)
        trainer.callbacks.append(watch)  # type: ignore[attr-defined]
        trainer.profiler = watch.phases  # type: ignore[attr-defined]
        trainer.fit(module, ImageDataModule(images, batch=batch, endless=True))

    device, per_second = watch.device, watch.images / watch.seconds
    flops_per_image = sum(watch.flops.values()) * watch.steps / watch.images
    peak = peak_flops_per_s(device, max(watch.flops, key=watch.flops.__getitem__), watch.now)
    floor = memory_after_imports if device.type != "cuda" else 0
    return {
        "train_images_per_s": per_second,
        "seconds_per_kimg": 1000 / per_second,
        "kimg": settings.kimg,
        "total_seconds": watch.startup_seconds + settings.kimg * 1000 / per_second,
        "startup_seconds": watch.startup_seconds,
        "generate_images_per_s": watch.generate_images_per_s,
        "seconds_per_step": watch.seconds_per_step(),
        "replayable": watch.replayable,
        "replayed": watch.replayed,
        "compiled": watch.compiled,
        "peak_memory_mb": watch.peak_memory_mb,
        "memory_above_imports_mb": watch.peak_memory_mb and watch.peak_memory_mb - (floor or 0),
        "gflop_per_image": flops_per_image / 1e9,
        "peak_gflop_per_s": peak / 1e9,
        "share_of_peak": flops_per_image * per_second / peak,
        "batch": batch,
        "micro_batch": watch.micro_batch,
        "size": [images.spec.channels, images.spec.height, images.spec.width],
        "device": torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{device.type} ({platform.machine()})",
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }


def _flops_per_step(step: Step, batch: Batch) -> dict[torch.dtype, float]:
    """Count on a plain step, because a compiler or a replay would hide the operators."""
    flops = defaultdict[torch.dtype, float](float)
    for phase in step.with_learners(due(step.parts.phases, replace(step.parts.clock, steps=0))):
        with FlopCounter() as counter:
            step.accumulate(phase, batch)
        for dtype, count in counter.flops.items():
            flops[dtype] += count * step.micro_batches / phase.interval
    return flops


@torch.no_grad()
def _generating_rate(step: Step, labels: Tensor, steps: int, now: Callable[[], float]) -> float:
    """Measure the images generated in a second, compiled if training was."""
    generator, count = step.parts.average, max(steps // 4, 1)
    z = torch.randn(len(labels), generator.z_dim, device=labels.device)
    rates = []
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        began = now()
        for _ in range(count):
            step.call(_sample, generator, z, labels)
        rates.append(count * len(z) / (now() - began))
    return median(rates[WARM_UP_ROUNDS:])


def _sample(generator: Generator, z: Tensor, labels: Tensor) -> Tensor:
    noise = {"noise": "const"} if isinstance(generator, StyleGenerator) else {}
    return generator(z, labels, **noise)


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

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *given: Any) -> None:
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
            self._inspect(cast(GANModule, pl_module), given[1])

    def _inspect(self, module: GANModule, given: Any) -> None:
        """Note the fast paths of the last step, count its arithmetic and time the generator."""
        step = module.step
        assert step is not None
        self.replayed, self.compiled = list(step.graphs), step.call is not call_eagerly
        found = obstacles(step, step.with_learners(active(module.phases, module.clock)))
        self.replayable = {name: not parts for name, parts in found.items()}
        step.release()
        self.micro_batch = module.clock.batch // step.micro_batches
        batch = module.prepare(unpack(given, module.generator.spec)).split(self.micro_batch)[0]
        with step.kernels:
            self.flops = _flops_per_step(replace(step.plain(), call=call_eagerly), batch)
            self.generate_images_per_s = _generating_rate(step, batch.labels, self.steps, self.now)

    def seconds_per_step(self) -> dict[str, float]:
        """Give each phase's share of a step, and the rest as "other"."""
        totals = self.phases.seconds()
        totals["other"] = self.seconds - sum(totals.values())
        return {name: seconds / self.steps for name, seconds in totals.items()}
