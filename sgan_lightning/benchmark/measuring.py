"""Times real training steps, counts their arithmetic, and times generating."""

import platform
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any, cast

import torch
from lightning import LightningModule, Trainer
from torch import Tensor

from sgan_lightning.benchmark.arithmetic import FlopCounter, peak_flops_per_s
from sgan_lightning.benchmark.stopwatch import Stopwatch
from sgan_lightning.config.compose import compose, merge
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.layers import ConfigSource
from sgan_lightning.data import inspect_images
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.data.report import LEFT_OUT
from sgan_lightning.graphs import call_eagerly
from sgan_lightning.interfaces import Clock, Generator, StyleGenerator, value_at
from sgan_lightning.runs import transfer
from sgan_lightning.runs.assembly import build_trainer, quiet_lightning
from sgan_lightning.runs.checks import checked_module
from sgan_lightning.training import GANModule
from sgan_lightning.training.batches import Batch, unpack
from sgan_lightning.training.phases import LATE, active, due
from sgan_lightning.training.speed.replay import obstacles
from sgan_lightning.training.step import Step
from sgan_lightning.training.trials import peak_memory_mb

HELD_P = 0.5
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
        watch = _Measurements(steps, trainer.strategy.root_device)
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


class _Measurements(Stopwatch):
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *given: Any) -> None:
        """After the last step, count its arithmetic and time the generator."""
        super().on_train_batch_end(trainer, pl_module, *given)
        if not trainer.should_stop:
            return
        module = cast(GANModule, pl_module)
        step = module.step
        assert step is not None
        self.replayed, self.compiled = list(step.graphs), step.call is not call_eagerly
        found = obstacles(step, step.with_learners(active(module.phases, module.clock)))
        self.replayable = {name: not parts for name, parts in found.items()}
        step.release()
        self.micro_batch = module.clock.batch // step.micro_batches
        batch = module.prepare(unpack(given[1], module.generator.spec)).split(self.micro_batch)[0]
        with step.kernels:
            self.flops = _flops_per_step(replace(step.plain(), call=call_eagerly), batch)
            self.generate_images_per_s = _generating_rate(step, batch.labels, self.steps, self.now)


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
    return (
        generator(z, labels, noise="const") if isinstance(generator, StyleGenerator) else generator(z, labels)
    )
