"""The one route of logged values, from the module or a callback to everything that reads them.

Lightning's `log_dict` cannot be that route: it takes no text, repeats stale values, and writes a row only
after the step's checkpoint, so a kill between the two would lose the row.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.console import warn
from sgan_lightning.training.step import Values

MAX_UNREAD = 20_000  # rows that `Means` keeps, in case nothing reads them


def publish(trainer: Trainer, values: Mapping[str, Any]) -> None:
    """Log values at the present kimg.

    Numbers go to `trainer.callback_metrics` and every logger, and text only to loggers that set `takes_text`.
    A callback with a method `on_publish(trainer, values)` is given all of them.
    """
    clock: Any = trainer.lightning_module.clock
    values = {"kimg": clock.kimg, **values}
    numbers = {key: value for key, value in values.items() if type(value) in (int, float)}
    trainer.callback_metrics.update({key: torch.tensor(value) for key, value in numbers.items()})
    for logger in trainer.loggers:
        with warn_on_error(f"Logging to {type(logger).__name__}"):
            logger.log_metrics(dict(values if getattr(logger, "takes_text", False) else numbers), clock.steps)
    for callback in callbacks_of(trainer):
        if hasattr(callback, "on_publish"):
            callback.on_publish(trainer, values)


def flush(trainer: Trainer) -> None:
    """Have every logger write what it holds."""
    for logger in trainer.loggers:
        with warn_on_error(f"Logging to {type(logger).__name__}"):
            logger.save()


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


@contextmanager
def warn_on_error(what: str, *expected: type[Exception]) -> Iterator[None]:
    """Turn an OSError, or another `expected` error, into a warning. A lost row or grid must not end a run."""
    expected += (OSError,)
    try:
        yield
    except expected as error:
        warn(f"{what} failed, and training goes on: {error}")


class Means:
    """Keeps values on the device, so that a step never waits, until their finite ones are read as means."""

    def __init__(self) -> None:
        self.unread: dict[tuple[str, ...], deque[Tensor]] = defaultdict(partial(deque, maxlen=MAX_UNREAD))

    def add(self, values: Values) -> None:
        self.unread[values.names].append(values.stack)

    def latest(self) -> dict[str, Tensor]:
        """Return the newest of each unread value, still on its device."""
        return {
            name: value
            for names, rows in self.unread.items()
            for name, value in zip(names, rows[-1], strict=True)
        }

    def read(self) -> dict[str, float]:
        """Return each value's mean since the last read, over all ranks, which must call this together."""
        columns = defaultdict(list)
        for names, rows in self.unread.items():
            for name, column in zip(names, torch.stack(list(rows)).T, strict=True):
                columns[name].append(column)
        self.unread.clear()
        if not columns:
            return {}
        joined = (torch.cat(parts) for parts in columns.values())
        means = torch.stack([values.where(values.isfinite(), torch.nan).nanmean() for values in joined])
        ranks.average([means])
        means = means.cpu()
        return {name: float(mean) for name, mean in zip(columns, means, strict=True) if mean.isfinite()}
