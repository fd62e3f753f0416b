"""Finds the largest micro-batch that fits, by trying the path that will run."""

import gc
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from sgan_lightning import ranks
from sgan_lightning.errors import UserError

T = TypeVar("T")
SPARE = 0.1  # of the GPU's memory: for the optimisers' state, for scoring, and for fragmentation


def largest_fitting(sizes: Sequence[int], attempt: Callable[[int], T], device: torch.device) -> T:
    """`attempt` at the first size that fits on every rank. It raises `OutOfMemoryError` if one does not."""
    for size in sizes:
        gc.collect()
        torch.cuda.empty_cache()
        try:
            results = [attempt(size)]
        except torch.OutOfMemoryError:
            results = []
        fits = bool(results) and (size == sizes[-1] or _has_room_to_spare(device))
        if all(ranks.gather(fits)):
            return results[0]
        results.clear()
    raise UserError(
        f"Even {sizes[-1]} images at a time do not fit in the GPU's memory. Lower data.resolution, "
        "the networks' channel_base or discriminator.group_size."
    )


def _has_room_to_spare(device: torch.device) -> bool:
    """Whether enough memory is free, beside the graphs' pool and the eager phases' cache."""
    free, total = torch.cuda.mem_get_info(device)
    return free >= SPARE * total
