"""The progress bar, in kimg."""

import math
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich import progress

from sgan_lightning.callbacks.periodic import gan
from sgan_lightning.callbacks.stop import stop_of
from sgan_lightning.console import console, note, say

SHOWN = {"loss/generator": "G", "loss/discriminator": "D", "ada/p": "p", "growth/resolution": "px"}
SECONDS_PER_LINE = 15


class Progress(ProgressBar):
    """A bar up to `Stop`'s kimg, with the values of `Stats`. Off a terminal, a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self.bar: progress.Progress | None = None
        self.enabled, self.last_line = True, -math.inf

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.total = stop_of(trainer).kimg
        if self.enabled and console.is_terminal:
            self.bar = progress.Progress(
                progress.TextColumn(f"{{task.completed:>6.5g}}/{self.total:g} kimg"),
                progress.BarColumn(),
                progress.TimeRemainingColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=console,
                refresh_per_second=2,
                speed_estimate_period=120,
            )
            total, done = self.total if self.total < math.inf else None, gan(pl_module).clock.kimg
            self.task = self.bar.add_task("", total=total, completed=done)  # type: ignore[arg-type]  # fractions work
            self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self.bar:
            self.bar.update(self.task, completed=min(gan(pl_module).clock.kimg, self.total))

    def on_publish(self, trainer: Trainer, values: Mapping[str, Any]) -> None:
        if not self.enabled or "images_per_s" not in values:
            return
        kimg, speed = values["kimg"], values["images_per_s"]
        shown = [f"{label} {values[key]:.3g}" for key, label in SHOWN.items() if key in values]
        text = "  ".join([f"{speed:.1f} images/s", *shown])
        if self.bar:
            self.bar.update(self.task, description=text)
        if time.monotonic() - self.last_line > SECONDS_PER_LINE:
            if self.total < math.inf:
                text = f"{timedelta(seconds=round(max(self.total - kimg, 0) * 1000 / speed))} left  {text}"
            (note if self.bar else say)(f"{kimg:.5g}/{self.total:g} kimg  {text}")
            self.last_line = time.monotonic()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.bar:
            self.bar.stop()
        self.bar = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)
