"""Lets the ranks of a run share tensors, objects and votes. In a single process these do nothing."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def start_average(tensors: Sequence[Tensor]) -> Callable[[], None]:
    """Begin to average the tensors over the ranks, in one exchange. The function returned finishes it."""
    if count() == 1 or not tensors:
        return lambda: None
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    exchange: Any = dist.all_reduce(flat, async_op=True)

    def finish() -> None:
        exchange.wait()  # under NCCL only the stream waits, not the host
        parts = (flat / count()).split([tensor.numel() for tensor in tensors])
        means = [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
        torch._foreach_copy_(list(tensors), means)

    return finish


def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks."""
    start_average(tensors)()


def gather(item: T) -> list[T]:
    """Return every rank's `item`, in order. This waits for all of them."""
    items = [item] * count()
    if count() > 1:
        dist.all_gather_object(items, item)
    return items


def vote_delay() -> int:
    """Return how many steps pass before a vote is counted. The host may run that far ahead of its GPU."""
    return 2 if count() > 1 else 0


class Vote:
    """Lets any rank decide for all, without making any of them wait.

    A vote travels with the step's gradients, and is read `vote_delay()` steps later, when it has arrived.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.on_the_way: deque[tuple[Tensor, Callable[[], object]]] = deque()

    def any(self, *flags: bool) -> list[bool]:
        """Cast this step's flags, and return whether any rank raised each one `vote_delay()` steps ago."""
        if count() == 1:
            return list(flags)
        self.on_the_way.append(self._send(flags))
        if len(self.on_the_way) <= vote_delay():
            return [False] * len(flags)
        votes, wait = self.on_the_way.popleft()
        wait()
        return [bool(total) for total in votes.numpy()]

    def _send(self, flags: Sequence[bool]) -> tuple[Tensor, Callable[[], object]]:
        """Return the host tensor that will hold the totals, and a function that waits until it does."""
        votes = torch.tensor(flags, dtype=torch.int32)
        if self.device.type != "cuda":
            exchange: Any = dist.all_reduce(votes, async_op=True)
            return votes, exchange.wait
        votes = votes.pin_memory().to(self.device, non_blocking=True)
        dist.all_reduce(votes)  # NCCL only queues this on the GPU
        totals = votes.to("cpu", non_blocking=True)
        return totals, torch.cuda.current_stream(self.device).record_event().synchronize
