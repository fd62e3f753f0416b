"""Losses, rates, speed and the machine's load, by the clock of images."""

import time
from typing import Any

import psutil
import torch
from lightning import LightningModule, Trainer

from sgan_lightning.callbacks.monitors import Monitors
from sgan_lightning.callbacks.periodic import Periodic, callbacks_of, gan
from sgan_lightning.callbacks.publishing import flush, publish
from sgan_lightning.callbacks.scores import Scores
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.training import GANModule


class Stats(Periodic):
    """Publishes the module's means, which it then no longer logs itself. List it before `Scores`.

    It also acts whenever another `Periodic` does, so `seconds` and `images_per_s` count training alone.

    Args:
        every_kimg: The interval.
        seconds: Of training before this fit.
    """

    def __init__(self, *, every_kimg: float = 1, seconds: float = 0) -> None:
        super().__init__(every_kimg)
        self.seconds = seconds
        self.began: tuple[float, float, int] | None = None  # wall time, CPU time and images

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        gan(pl_module).logs_metrics = False
        self.others = [
            each for each in callbacks_of(trainer) if isinstance(each, Periodic) and each is not self
        ]
        self.scores = [name for each in self.others if isinstance(each, Scores) for name in each.names]
        self.monitors = Monitors(trainer, lambda name: name not in self.scores)
        self.unchecked = bool(self.monitors.callbacks)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        super().on_train_batch_start(trainer, pl_module)
        if self.began is None:
            flush(trainer)
            self.began = time.perf_counter(), time.process_time(), gan(pl_module).clock.images

    def due(self, trainer: Trainer, module: GANModule) -> bool:
        return super().due(trainer, module) or any(each.due(trainer, module) for each in self.others)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self.unchecked and not self.due(trainer, gan(pl_module)):
            self.act_once(trainer, gan(pl_module))  # so that a misspelt monitor is found in one step
        super().on_train_batch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if any(each.every_kimg is None for each in self.others):
            self.act_once(trainer, gan(pl_module))

    def act(self, trainer: Trainer, module: GANModule) -> None:
        assert self.began is not None
        logged = {key: float(value) for key, value in trainer.logged_metrics.items()}  # by other callbacks
        values = logged | module.read_metrics()
        (wall, cpu, images), self.began = self.began, None
        elapsed = time.perf_counter() - wall
        self.seconds += elapsed
        values |= {
            "seconds": self.seconds,
            "images_per_s": (module.clock.images - images) / elapsed,
            "system/cpu_cores": (time.process_time() - cpu) / elapsed,
            "system/memory_gb": psutil.Process().memory_info().rss / 1e9,
        }
        if module.device.type == "cuda":
            values["system/gpu_memory_gb"] = torch.cuda.max_memory_reserved(module.device) / 1e9
        publish(trainer, values)
        if self.unchecked:
            self._check_monitors(trainer)
        self.monitors.run(trainer, trainer.callback_metrics)

    def _check_monitors(self, trainer: Trainer) -> None:
        known, self.unchecked = [*trainer.callback_metrics, *self.scores], False
        for name in (str(callback.monitor) for callback in self.monitors.callbacks):
            # A lazy or delayed term has no loss yet.
            if (
                name not in known
                and name.removeprefix("loss/") not in gan(trainer.lightning_module).regularizers
            ):
                raise UserError(f"A callback monitors '{name}', which nothing logs. {suggest(name, known)}")
