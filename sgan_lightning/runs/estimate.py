"""Estimates a run's time and memory before it starts, from trial steps at each resolution that it reaches."""

import math
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
import torch

from sgan_lightning.config.sections import TrainSettings
from sgan_lightning.console import say, warn
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Schedule, Stage, value_at
from sgan_lightning.training import GANModule
from sgan_lightning.training.batches import micro_batch_sizes
from sgan_lightning.training.trials import measure_step, peak_memory_mb

FEWEST_STEPS = 100  # a shorter run is over before an estimate could be of use
LONG_HOURS = 3


def estimate(
    module: GANModule, settings: TrainSettings, kimg: float, device: torch.device, ranks: int
) -> dict[float, float]:
    """Say how long training will take from `kimg` on, and make sure that memory lasts to the full size.

    Return the seconds that an image will take, at evenly spaced kimg through the rest of the run.
    On a CPU this lowers an "auto" micro-batch that would not fit. On a GPU training does that itself.
    """
    left, clocks = 1000 * (settings.last_kimg - kimg), {}
    for point in np.linspace(kimg, settings.last_kimg, 1000).tolist():
        stage = module.stage_at(images := round(1000 * point))
        clocks[point] = Clock(images, resolution=stage.resolution, stage_kimg=stage.kimg)
    if left < FEWEST_STEPS * value_at(settings.batch, clocks[kimg]):
        return {}
    costs, fitting, is_auto = {}, dict[float, float](), settings.micro_batch == "auto"
    for side, clock in {clock.resolution: clock for clock in clocks.values()}.items():
        batch = round(value_at(settings.batch, clock)) // ranks
        limit = batch if settings.micro_batch == "auto" else round(value_at(settings.micro_batch, clock))
        sizes = micro_batch_sizes(batch, limit, module.discriminator.group_size)
        seconds, fitting[side] = _try_steps(module, Stage(side), sizes, device)
        costs[side] = seconds / ranks / module.clock_after(Clock(batch=1, resolution=side)).images
        if fitting[side] == sizes[0] or (is_auto and device.type == "cuda"):
            continue
        if not is_auto or ranks > 1:
            raise UserError(
                f"At {side} px, {sizes[0]} images at a time do not fit in memory. "
                f"Set train.micro_batch={fitting[side]}."
            )
        say(f"At {side} px, memory holds {fitting[side]} images at a time, so each batch will be split.")
        module.micro_batch = Schedule("resolution", dict(fitting))
    torch.cuda.empty_cache()
    by_kimg = {point: costs[clock.resolution] for point, clock in clocks.items()}
    seconds = left * fmean(by_kimg.values())
    say(
        f"Training {left / 1000:,g} kimg will take about {_in_words(seconds)}, not counting scores."
        + " Graphs and compilation will shorten that." * (device.type == "cuda")
    )
    if device.type == "cpu" and seconds > LONG_HOURS * 3600:
        is_aided = module.about.get("config", {}).get("variant", {}).get("name") == "aided"
        advice = "lower train.kimg or data.resolution" if is_aided else "the recipe `aided` is far quicker"
        warn(f"A run of this length is meant for a GPU. On a CPU, {advice}.")
    return by_kimg


def _try_steps(module: GANModule, stage: Stage, sizes: list[int], device: torch.device) -> tuple[float, int]:
    """Return the seconds that an image takes, and the largest of the micro-batch `sizes` that fits."""
    if device.type == "cuda":
        for size in sizes:
            with suppress(torch.OutOfMemoryError):
                return measure_step(module, stage, size, device).seconds / size, size
    else:
        seconds, fits = _try_in_host_memory(module, stage, sizes, device)
        if fitting := [size for size in sizes if size <= fits]:
            return seconds, fitting[0]
    raise UserError(
        f"At {stage.resolution} px, even {sizes[-1]} images at a time do not fit in memory. "
        "Lower data.resolution, the networks' channel_base or discriminator.group_size."
    )


def _try_in_host_memory(
    module: GANModule, stage: Stage, sizes: list[int], device: torch.device
) -> tuple[float, float]:
    """Return the seconds that an image takes, and how many images fit at a time.

    Both are scaled up from small trials, since a CPU is slow and the system kills a process that runs out.
    """
    held = psutil.Process().memory_info().rss / 2**20
    free = min(psutil.virtual_memory().available / 2**20, memory_limit() / 2**20 - held)
    earlier_peak = peak_memory_mb(device)
    seconds, peak, count = measure_step(module, stage, min(sizes[-1], 2), device, sizes)
    # The trial's copy of the weights, their gradients and Adam's two moments do not grow with the batch.
    fixed = 4 * sum(parameter.nbytes for parameter in module.parameters()) / 2**20
    if not (earlier_peak and peak and peak > max(earlier_peak, held + fixed)):
        return seconds / count, math.inf  # the trial's memory was too little to measure
    return seconds / count, count * (free - fixed) / (peak - held - fixed)


def memory_limit(root: Path = Path("/")) -> float:
    """Return the bytes that a container or a SLURM job may use. psutil knows only the whole machine's."""
    files, mounted = [], root / "sys/fs/cgroup"
    for line in (root / "proc/self/cgroup").read_text().splitlines() if psutil.LINUX else ():
        _, controller, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        name = "memory.limit_in_bytes" if controller else "memory.max"  # cgroups of version 1 and 2
        files += [mounted / controller / each / name for each in (group, *group.parents)]
    return min(
        (float(file.read_text().replace("max", "inf")) for file in files if file.exists()), default=math.inf
    )


def _in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
