"""What the ranks of a run tell each other. In a single process each call does nothing."""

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
    """Lets any rank decide for all. It runs on the host, so it never waits for a GPU."""

    def __init__(self) -> None:
        self.group: Any = dist.new_group(backend="gloo") if count() > 1 else None

    def any(self, *flags: bool) -> list[bool]:
        if self.group is None:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes, group=self.group)
        return votes.bool().tolist()
