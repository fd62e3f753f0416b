"""Applies a CUDA graph's rules on a CPU: operators are recorded once, then replayed into the same memory.

The recording freezes Python numbers, branches and draws, exactly as a graph would.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from sgan_lightning.graphs import READS, HostWorkError, Recorder
from sgan_lightning.nn.watching import OperatorMode, aliases, tensors_in
from sgan_lightning.training import Acceleration

T = TypeVar("T")


class Tape(OperatorMode):
    """Records the operators within a block. Unlike a capture, it also runs them."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, ...]] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.overloadpacket in READS:
            raise HostWorkError("it reads a tensor on the host")
        result = operator(*args, **kwargs or {})
        if not (
            operator.is_view or operator.namespace == "profiler" or torch.Tag.inplace_view in operator.tags
        ):
            self.calls.append((operator, *aliases((args, kwargs or {}, tensors_in(result)))))
        return result

    @torch.no_grad()
    def replay(self) -> None:
        for operator, args, kwargs, results in self.calls:
            for old, new in zip(results, tensors_in(operator(*args, **kwargs)), strict=True):
                if old.shape != new.shape:
                    raise HostWorkError("a shape depends on the data")
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class TapeRecorder(Recorder):
    def record(self, function: Callable[[], T]) -> tuple[Callable[[], None], T]:
        with Tape() as tape:
            result = function()
        return tape.replay, result


@dataclass(frozen=True)
class Taped(Acceleration):
    """Trains on a CPU by the route that CUDA graphs take. Set it as `module.acceleration`."""

    def recorder(self, device: torch.device) -> type[Recorder] | None:
        return TapeRecorder if self.cuda_graphs else None
