"""Shows how far training has come, and how long it has left."""

import math
import time
from collections.abc import Mapping
from datetime import timedelta
from statistics import fmean
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich import progress

from sgan_lightning.callbacks.base import gan
from sgan_lightning.callbacks.stop import stop_of
from sgan_lightning.console import LINE_SECONDS, console, note, say

SHOWN = {
    "loss/generator": "G loss",
    "loss/discriminator": "D loss",
    "loss/inversion": "encoder loss",
    "ada/p": "ADA p",
    "growth/resolution": "size",
}


class Progress(ProgressBar):
    """Shows a bar up to `Stop`'s kimg, with the values of `Stats`. Off a terminal it writes lines instead.

    Args:
        costs: How long an image will take at evenly spaced kimg, if that changes as the networks grow.
    """

    def __init__(self, *, costs: Mapping[float, float] | None = None) -> None:
        super().__init__()
        self.costs, self.enabled, self.values = costs or {}, True, ""

    def slowdown(self, kimg: float) -> float:
        """Return how many times longer the images after `kimg` will take than the one at `kimg`."""
        costs = [cost for point, cost in self.costs.items() if point >= kimg]
        return fmean(costs) / costs[0] if costs else 1

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.total, self.speed = stop_of(trainer).kimg, 0.0
        self.last_line: tuple[float, float] | None = None  # its time and kimg
        self.bar = progress.Progress(
            progress.TextColumn(f"{{task.completed:>6.5g}}/{self.total:g} kimg"),
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=2,
            disable=not (self.enabled and console.is_terminal),
        )
        self.task = self.bar.add_task("", total=self.total if self.total < math.inf else None)
        self.bar.start()

    def on_publish(self, trainer: Trainer, values: Mapping[str, Any]) -> None:
        shown = [f"{label} {values[key]:.4g}" for key, label in SHOWN.items() if key in values]
        self.values = "  ".join(shown) or self.values

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        now, kimg = time.perf_counter(), gan(pl_module).clock.kimg
        if not (self.enabled and self.last_line):  # the first step is too slow to measure by
            self.last_line = now, kimg
            return
        seconds = now - self.last_line[0]
        if is_due := not self.speed or seconds > LINE_SECONDS:
            self.speed, self.last_line = 1000 * (kimg - self.last_line[1]) / seconds, (now, kimg)
            self.speed_to_come = self.speed / self.slowdown(kimg)
        left = max(self.total - kimg, 0) * 1000 / self.speed_to_come
        text = f"{self.speed:.1f} images/s  {self.values}".strip()
        if left < math.inf:
            text = f"{timedelta(seconds=round(left))} left  {text}"
        self.bar.update(self.task, completed=min(kimg, self.total), description=text)
        if is_due:
            (say if self.bar.disable else note)(f"{kimg:.5g}/{self.total:g} kimg  {text}")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if hasattr(self, "bar") and not self.bar.disable:
            self.bar.stop()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)
