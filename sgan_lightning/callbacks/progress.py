"""Shows how far training has come, and how long it has left."""

import math
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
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
    "ada/p": "ADA p",
    "growth/resolution": "size",
}


class Progress(ProgressBar):
    """Shows a bar up to `Stop`'s kimg, with the values of `Stats`. Off a terminal it writes lines instead.

    Args:
        slowdown: Gives for a kimg how much slower the rest of training will be, as when the networks grow.
    """

    def __init__(self, *, slowdown: Callable[[float], float] = lambda kimg: 1) -> None:
        super().__init__()
        self.slowdown, self.enabled, self.values = slowdown, True, ""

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
