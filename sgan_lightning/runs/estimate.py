"""Estimates a run's time and memory before it starts, from trial steps at each resolution that it reaches."""

from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import psutil
import torch

from sgan_lightning.config.sections import TrainSettings
from sgan_lightning.console import say, warn
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, Stage, value_at
from sgan_lightning.training import GANModule
from sgan_lightning.training.batches import micro_batch_sizes
from sgan_lightning.training.trials import measure_step, peak_memory_mb

FEWEST_STEPS = 100  # a shorter run is over before an estimate could be of use
TRIAL_SECONDS, LONG_HOURS = 1.5, 3


@dataclass(frozen=True)
class Estimate:
    """The seconds that an image will take, at evenly spaced kimg through the rest of a run."""

    seconds_per_image: dict[float, float] = field(default_factory=dict)

    def slowdown(self, kimg: float) -> float:
        """Return how many times longer the images after `kimg` will take than the one at `kimg`."""
        costs = [cost for point, cost in self.seconds_per_image.items() if point >= kimg]
        return fmean(costs) / costs[0] if costs else 1


def estimate(
    module: GANModule, settings: TrainSettings, kimg: float, device: torch.device, ranks: int
) -> Estimate:
    """Say how long training will take from `kimg` on, and whether memory will last to the full size."""
    left, clocks = 1000 * (settings.last_kimg - kimg), {}
    for point in np.linspace(kimg, settings.last_kimg, 1000).tolist():
        stage = module.stage_at(images := round(1000 * point))
        clocks[point] = Clock(images, resolution=stage.resolution, stage_kimg=stage.kimg)
    if left < FEWEST_STEPS * value_at(settings.batch, clocks[kimg]):
        return Estimate()
    last_of_stage = {clock.resolution: clock for clock in clocks.values()}
    costs = {
        resolution: _seconds_per_image(module, settings, clock, device, ranks) / ranks
        for resolution, clock in last_of_stage.items()
    }
    torch.cuda.empty_cache()
    by_kimg = {point: costs[clock.resolution] for point, clock in clocks.items()}
    seconds = left * fmean(by_kimg.values())
    say(
        f"Training {left / 1000:,g} kimg will take about {_in_words(seconds)}, not counting scores."
        + " Graphs and compilation will shorten that." * (device.type == "cuda")
    )
    if device.type == "cpu" and seconds > LONG_HOURS * 3600:
        warn("A run of this length is meant for a GPU. The recipe `aided` suits a CPU.")
    return Estimate(by_kimg)


def _seconds_per_image(
    module: GANModule, settings: TrainSettings, clock: Clock, device: torch.device, ranks: int
) -> float:
    """Time a step on a few images, and again on as many as `TRIAL_SECONDS` allow."""
    batch, is_auto = round(value_at(settings.batch, clock)) // ranks, settings.micro_batch == "auto"
    limit = batch if settings.micro_batch == "auto" else round(value_at(settings.micro_batch, clock))
    sizes, stage = micro_batch_sizes(batch, limit, module.discriminator.group_size), Stage(clock.resolution)
    # A GPU's trial is quick, so it takes the fewest images that training itself can fall back on.
    count = min(sizes[-1], 2) if device.type != "cuda" else sizes[-1] if is_auto else sizes[0]
    held, peak = psutil.Process().memory_info().rss / 2**20, peak_memory_mb(device)
    try:
        cost = measure_step(module, stage, count, device)
    except torch.OutOfMemoryError:
        setting = "data.resolution or the networks' channel_base" if is_auto else "train.micro_batch"
        raise UserError(
            f"At {stage.resolution} px, {count} images at a time do not fit in the GPU's memory. "
            f"Lower {setting}."
        ) from None
    for size in sizes:
        if count < size < count * TRIAL_SECONDS / cost.seconds:
            with suppress(torch.OutOfMemoryError):
                cost, count = measure_step(module, stage, size, device), size
                break
    if device.type == "cpu" and peak and cost.peak_memory_mb and cost.peak_memory_mb > peak:
        _check_host_memory(module, stage, cost.peak_memory_mb - held, count, sizes)
    return cost.seconds / count / module.clock_after(Clock(batch=1, resolution=stage.resolution)).images


def _check_host_memory(module: GANModule, stage: Stage, used_mb: float, count: int, sizes: list[int]) -> None:
    """Scale a trial's memory up to the micro-batch, because the system kills a process that runs out."""
    # The trial's copy of the weights, their gradients and Adam's two moments do not grow with the batch.
    fixed_mb = min(4 * sum(each.nbytes for each in module.parameters()) / 2**20, used_mb)
    needed = {size: (fixed_mb + (used_mb - fixed_mb) * size / count) / 1024 for size in sizes}
    free = psutil.virtual_memory().available / 2**30
    if needed[sizes[0]] > free:
        fitting = next((size for size in sizes if needed[size] < free), None)
        advice = f"Set train.micro_batch={fitting}." if fitting else "Lower data.resolution."
        warn(
            f"At {stage.resolution} px a step needs about {needed[sizes[0]]:.1f} GB of memory, "
            f"and {free:.1f} GB is free. {advice}"
        )


def _in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
