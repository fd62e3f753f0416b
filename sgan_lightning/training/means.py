"""Gathers logged values on the device, so that a step never waits to read one."""

from collections import defaultdict, deque
from functools import partial

import torch
from torch import Tensor

from sgan_lightning import ranks
from sgan_lightning.training.step import Values

MAX_UNREAD = 20_000  # nobody may be reading


class Means:
    """Keeps values until they are read as means. Non-finite ones are left out."""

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
