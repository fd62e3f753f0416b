"""Ends training by the clock, or between two steps when asked to, so that all can be saved."""

import math
import signal
import threading
import time
from types import FrameType
from typing import Any

from lightning import Callback, LightningModule, Trainer

from sgan_lightning import ranks
from sgan_lightning.callbacks.periodic import callbacks_of, gan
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
            say("Stopping after this step, with a checkpoint. Ctrl-C again quits at once.")


class Stop(Callback):
    """Stops all ranks together. List it before the callbacks that save.

    A signal, `max_seconds` and images that can no longer be read all leave it `interrupted`.

    Args:
        kimg: Where training ends.
        max_seconds: The longest that it may take, from now.
    """

    def __init__(self, *, kimg: float = math.inf, max_seconds: float | None = None) -> None:
        self.kimg, self.deadline = kimg, time.monotonic() + (max_seconds or math.inf)
        self.interrupted = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # This replaces Lightning's own handlers, and Lightning puts the original ones back as a fit ends.
        self.request = StopRequest().__enter__()
        self.request.received |= trainer.received_sigterm
        self.vote = ranks.Vote()
        if self.kimg < math.inf:
            gan(pl_module).planned_kimg = self.kimg
        if self.deadline < math.inf:
            gan(pl_module).planned_seconds = max(self.deadline - time.monotonic(), 1)
        self._decide(trainer, self.request.received)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        late = time.monotonic() > self.deadline
        self._decide(trainer, self.request.received or late or _data_failure(trainer) is not None)

    def _decide(self, trainer: Trainer, asked: bool) -> None:
        reached = gan(trainer.lightning_module).clock.kimg >= self.kimg
        done, asked = self.vote.any(reached or trainer.should_stop, asked)
        self.interrupted = asked and not done
        trainer.should_stop = done or asked

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.interrupted and (failures := list(filter(None, ranks.gather(_data_failure(trainer))))):
            raise UserError(f"{failures[0]} Training stopped at {gan(pl_module).clock.kimg:g} kimg.")


def stop_of(trainer: Trainer) -> Stop:
    """The Trainer's `Stop` callback, or else one that never stops."""
    return next((each for each in callbacks_of(trainer) if isinstance(each, Stop)), None) or Stop()


def _data_failure(trainer: Trainer) -> Exception | None:
    """Why the next batch could not be read."""
    return getattr(trainer.datamodule, "failure", None)  # type: ignore[attr-defined]
