"""How fast an experiment trains and generates on this machine."""

import platform
import sys
import time
from collections import Counter, defaultdict
from statistics import median
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer

from sgan_lightning.config.compose import compose, merge
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.layers import ConfigSource
from sgan_lightning.data import open_images
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.interfaces import Clock, StyleGenerator, value_at
from sgan_lightning.runs import transfer
from sgan_lightning.runs.arithmetic import FlopCounter, peak_flops_per_s
from sgan_lightning.runs.assembly import build_module, build_trainer, quiet_lightning
from sgan_lightning.runs.memory import LATE, check_batches, choose_micro_batch
from sgan_lightning.training import GANModule
from sgan_lightning.training.acceleration import EAGER
from sgan_lightning.training.phases import Phase, due
from sgan_lightning.training.step import Step

HELD_P = 0.5
WARM_UP_STEPS = 2


def benchmark(*configs: ConfigSource, steps: int = 32) -> dict[str, Any]:
    """Time real steps on one device, late in the schedules, with adaptive augmentation held at p = 0.5."""
    config = compose(configs, transfer.inherited)
    data = {
        "source": config.get("data", {}).get("source", "sample"),
        "max_images": 256,
        "expected_images": None,
    }
    experiment = Experiment.validate(merge(config, {"data": data, "trainer": {"devices": 1, "num_nodes": 1}}))
    memory_after_imports = _peak_memory_mb(torch.device("cpu"))  # validating has imported the plugins
    images = open_images(experiment.data)
    experiment = experiment.derive(images.spec)
    module = build_module(experiment, images.spec)
    check_batches(experiment.train, module, 1)
    module.clock = Clock(LATE, resolution=images.spec.resolution)
    for augmentation in module.augmentations.values():
        augmentation.hold(HELD_P)

    batch = round(value_at(experiment.train.batch, module.clock))
    with quiet_lightning():
        trainer = build_trainer(experiment)
        trainer.callbacks.append(watch := _Stopwatch(experiment, steps))  # type: ignore[attr-defined]
        trainer.fit(module, ImageDataModule(images, batch=batch, endless=True))

    # A step is each phase's median over its interval, plus whatever happens between phases.
    typical = {name: median(seconds) for name, seconds in watch.phases.items()}
    shares: dict[str, float] = defaultdict(float)
    flops: dict[torch.dtype, float] = defaultdict(float)
    for phase in due(module.phases, Clock(LATE, 0, batch, images.spec.resolution)):
        shares[phase.name] += typical[phase.name] / phase.interval
        for dtype, count in watch.flops[phase.name].items():
            flops[dtype] += count / phase.interval
    shares["other"] = median(watch.between)
    images_per_step = (module.clock.images - LATE) / module.clock.steps
    per_second = images_per_step / sum(shares.values())
    flops_per_image = sum(flops.values()) / images_per_step
    peak = peak_flops_per_s(watch.device, max(flops, key=flops.__getitem__), watch.now)
    floor = memory_after_imports if watch.device.type != "cuda" else 0
    return {
        "train_images_per_s": per_second,
        "seconds_per_kimg": 1000 / per_second,
        "generate_images_per_s": watch.generate_images_per_s,
        "seconds_per_step": dict(shares),
        "peak_memory_mb": watch.peak_memory_mb,
        "memory_above_imports_mb": watch.peak_memory_mb and watch.peak_memory_mb - (floor or 0),
        "gflop_per_image": flops_per_image / 1e9,
        "peak_gflop_per_s": peak / 1e9,
        "share_of_peak": flops_per_image * per_second / peak,
        "batch": batch,
        "micro_batch": watch.micro_batch,
        "size": [images.spec.channels, images.spec.height, images.spec.width],
        "device": watch.device_name,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }


class _CountedStep(Step):
    """The first step, in which every phase is due. The compiler would hide its arithmetic."""

    def __init__(self, module: GANModule, watch: "_Stopwatch") -> None:
        super().__init__(module)
        self.watch, self.acceleration = watch, EAGER

    def run_phase(self, phase: Phase, micro_batches: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        with FlopCounter() as counter:
            super().run_phase(phase, micro_batches)
        self.watch.flops[phase.name] = counter.flops


class _TimedStep(Step):
    def __init__(self, module: GANModule, watch: "_Stopwatch") -> None:
        super().__init__(module)
        self.watch = watch

    def run_phase(self, phase: Phase, micro_batches: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        began = self.watch.now()
        super().run_phase(phase, micro_batches)
        seconds = self.watch.now() - began
        self.watch.phases[phase.name].append(seconds)
        self.watch.within += seconds


class _Stopwatch(Callback):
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
        self.peak_memory_mb = _peak_memory_mb(self.device)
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


def _peak_memory_mb(device: torch.device) -> float | None:
    """Of tensors on a GPU; of the whole process on the CPU, where the system tells."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
