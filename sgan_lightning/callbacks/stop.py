"""Ends training by the clock, or between two steps when asked to, so that all can be saved."""

import math
import os
import signal
import threading
import time
from types import FrameType
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

from sgan_lightning import ranks
from sgan_lightning.callbacks.base import find, gan
from sgan_lightning.console import say
from sgan_lightning.errors import UserError

SIGNALS = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGBREAK")  # the last two are SLURM's and Windows's


class StopRequest:
    """Turns Ctrl-C and a scheduler's signals into a flag while it is entered."""

    def __init__(self) -> None:
        self.received = False

    def __enter__(self) -> "StopRequest":
        names = SIGNALS if threading.current_thread() is threading.main_thread() else ()
        numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
        self._before = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = True
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
            say("Stopping with a checkpoint. Press Ctrl-C again to quit at once.")


class Stop(Callback):
    """Stops all ranks together. List it before the callbacks that save.

    It is left `interrupted` by a signal, by `max_seconds`, by images that can no longer be read, and by the
    death of torchrun, which most signals kill without reaching its ranks.

    Args:
        kimg: How many thousand images to train on.
        max_seconds: The longest that training may take, counted from now.
    """

    def __init__(self, *, kimg: float = math.inf, max_seconds: float | None = None) -> None:
        self.kimg, self.deadline = kimg, time.monotonic() + (max_seconds or math.inf)
        self.interrupted = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # This replaces Lightning's own handlers, and Lightning puts the original ones back as a fit ends.
        self.request = StopRequest().__enter__()
        self.request.received |= trainer.received_sigterm
        self.vote = ranks.Vote(pl_module.device)
        self.torchrun = os.getppid() if TorchElasticEnvironment.detect() else None
        if self.kimg < math.inf:
            gan(pl_module).planned_kimg = self.kimg
        if self.deadline < math.inf:
            gan(pl_module).planned_seconds = max(self.deadline - time.monotonic(), 1)
        self._decide(
            trainer, any(ranks.gather(trainer.should_stop)), any(ranks.gather(self.request.received))
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        late, orphaned = time.monotonic() > self.deadline, self.torchrun not in (None, os.getppid())
        asked = self.request.received or late or orphaned or _data_failure(trainer) is not None
        self._decide(trainer, *self.vote.any(trainer.should_stop, asked))

    def _decide(self, trainer: Trainer, done: bool, asked: bool) -> None:
        done = done or gan(trainer.lightning_module).clock.kimg >= self.kimg
        self.interrupted = asked and not done
        trainer.should_stop = done or asked

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.interrupted and (failures := list(filter(None, ranks.gather(_data_failure(trainer))))):
            raise UserError(f"{failures[0]} Training stopped at {gan(pl_module).clock.kimg:g} kimg.")


def stop_of(trainer: Trainer) -> Stop:
    """Return the Trainer's `Stop` callback, or else one that never stops."""
    return next(iter(find(trainer, Stop)), Stop())


def _data_failure(trainer: Trainer) -> Exception | None:
    """Return the error that ended the stream of images, if one did."""
    return getattr(trainer.datamodule, "failure", None)  # type: ignore[attr-defined]
