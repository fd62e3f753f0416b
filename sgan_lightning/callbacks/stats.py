"""Logs the losses, the rates, the speed and the machine's load at intervals of kimg."""

import time
from typing import Any

import psutil
import torch
from lightning import LightningModule, Trainer

from sgan_lightning.callbacks.base import Periodic, find, gan
from sgan_lightning.callbacks.monitors import Monitors
from sgan_lightning.callbacks.scores import Scores
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import flush, publish


class Stats(Periodic):
    """Publishes the module's means by kimg, in place of `log_every_n_steps`. List it before `Scores`.

    It adds a row whenever another `Periodic` acts, so that `seconds` and `images_per_s` count training alone.
    Monitors see only the regular rows, which are the same however often a run is saved or stopped.

    Args:
        every_kimg: The interval between regular rows.
        seconds: How long the module had trained before this fit.
    """

    def __init__(self, *, every_kimg: float = 1, seconds: float = 0) -> None:
        super().__init__(every_kimg)
        self.seconds = seconds
        self.began: tuple[float, float, int] | None = None  # wall time, CPU time and images

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        gan(pl_module).logs_metrics = False
        self.others = [each for each in find(trainer, Periodic) if each is not self]  # type: ignore[type-abstract]
        self.scores = [name for each in find(trainer, Scores) for name in each.names]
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
        is_regular = super().due(trainer, module)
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
            self._check_monitors(trainer, module)
        if is_regular:
            self.monitors.run(trainer, trainer.callback_metrics)

    def _check_monitors(self, trainer: Trainer, module: GANModule) -> None:
        known, self.unchecked = [*trainer.callback_metrics, *self.scores], False
        for name in (str(callback.monitor) for callback in self.monitors.callbacks):
            is_term = name.removeprefix("loss/") in module.regularizers  # a lazy one has no loss yet
            if name not in known and not is_term:
                raise UserError(f"A callback monitors '{name}', which nothing logs. {suggest(name, known)}")
