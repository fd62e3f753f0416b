"""How fast an experiment trains and generates on this machine."""

from collections import defaultdict
from statistics import median
from typing import Any

import torch

from sgan_lightning.config.compose import compose, merge
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.layers import ConfigSource
from sgan_lightning.data import open_images
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.interfaces import Clock, value_at
from sgan_lightning.runs import transfer
from sgan_lightning.runs.arithmetic import peak_flops_per_s
from sgan_lightning.runs.assembly import build_module, build_trainer, quiet_lightning
from sgan_lightning.runs.memory import LATE, check_batches
from sgan_lightning.runs.stopwatch import Stopwatch, peak_memory_mb
from sgan_lightning.training.phases import due

HELD_P = 0.5


def benchmark(*configs: ConfigSource, steps: int = 32) -> dict[str, Any]:
    """Time real steps on one device, late in the schedules, with adaptive augmentation held at p = 0.5."""
    config = compose(configs, transfer.inherited)
    data = {
        "source": config.get("data", {}).get("source", "sample"),
        "max_images": 256,
        "expected_images": None,
    }
    experiment = Experiment.validate(merge(config, {"data": data, "trainer": {"devices": 1, "num_nodes": 1}}))
    images = open_images(experiment.data)
    memory_after_imports = peak_memory_mb(torch.device("cpu"))  # the plugins' and the data reader's too
    experiment = experiment.derive(images.spec)
    module = build_module(experiment, images.spec)
    check_batches(experiment.train, module, 1)
    module.clock = Clock(LATE, resolution=images.spec.resolution)
    for augmentation in module.augmentations.values():
        augmentation.hold(HELD_P)

    batch = round(value_at(experiment.train.batch, module.clock))
    with quiet_lightning():
        trainer = build_trainer(experiment)
        trainer.callbacks.append(watch := Stopwatch(experiment, steps))  # type: ignore[attr-defined]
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
