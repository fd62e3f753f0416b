"""Sends values and pictures to the Trainer's loggers at once, whatever its `log_every_n_steps`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image

from sgan_lightning.callbacks.periodic import callbacks_of, gan
from sgan_lightning.console import warn


@contextmanager
def expendable(what: str) -> Iterator[None]:
    """Turn a failure into a warning: a lost row, picture or score must not end a long run."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
        warn(f"{what} failed, and training goes on: {cause}")


def publish(trainer: Trainer, values: Mapping[str, Any]) -> None:
    """Numbers go to `callback_metrics` and every logger; text only to loggers that set `takes_text`.

    A callback with a method `on_publish(trainer, values)` is given all of it.
    """
    clock = gan(trainer.lightning_module).clock
    values = {"kimg": clock.kimg, **values}
    numbers = {key: value for key, value in values.items() if type(value) in (int, float)}
    trainer.callback_metrics.update({key: torch.tensor(value) for key, value in numbers.items()})
    for logger in trainer.loggers:
        with expendable(f"Logging to {type(logger).__name__}"):
            logger.log_metrics(dict(values if getattr(logger, "takes_text", False) else numbers), clock.steps)
    for callback in callbacks_of(trainer):
        if hasattr(callback, "on_publish"):
            callback.on_publish(trainer, values)


def publish_picture(trainer: Trainer, name: str, picture: Image.Image) -> None:
    """To TensorBoard, and to any logger that has `log_image(key, images, step)`, as W&B's does."""
    step = gan(trainer.lightning_module).clock.steps
    for logger in trainer.loggers:
        with expendable(f"Logging to {type(logger).__name__}"):
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image(name, np.atleast_3d(np.array(picture)), step, dataformats="HWC")
            elif hasattr(logger, "log_image"):
                logger.log_image(name, [picture], step)


def flush(trainer: Trainer) -> None:
    for logger in trainer.loggers:
        with expendable(f"Logging to {type(logger).__name__}"):
            logger.save()
