"""Capturing a function of device tensors as a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Generic, TypeVar

import torch
from torch import Tensor

from sgan_lightning.interfaces import Clock
from sgan_lightning.interfaces.replay import HostInputs

T = TypeVar("T")


class Recorder:
    """Its recordings may share memory, so they must be replayed in the order in which they were made."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @contextmanager
    def session(self) -> Iterator[None]:
        """Surrounds the recordings, and the eager calls that warm them up."""
        yield

    def record(self, function: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """A replay, and the function's result, whose tensors each replay overwrites."""
        raise NotImplementedError


class CudaRecorder(Recorder):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.stream, self.pool = _capture_stream(device), torch.cuda.graph_pool_handle()

    @contextmanager
    def session(self) -> Iterator[None]:
        torch.cuda.synchronize(self.device)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            torch.cuda.synchronize(self.device)

    def record(self, function: Callable[[], T]) -> tuple[Callable[[], None], T]:
        try:
            return self._capture(function, self.pool)
        except Exception:
            # A broken capture leaves the random generator unusable until another capture has ended.
            with suppress(Exception):
                self._capture(lambda: torch.zeros(1, device=self.device), None)
            raise

    def _capture(self, function: Callable[[], T], pool: object) -> tuple[Callable[[], None], T]:
        graph = torch.cuda.CUDAGraph()
        # The data loader's and NCCL's threads go on calling CUDA, which the default mode forbids.
        capturing = torch.cuda.graph(graph, pool, self.stream, "thread_local")  # type: ignore[arg-type]
        with torch.cuda.stream(self.stream), capturing:  # the first also restores the stream on a failure
            result = function()
        return graph.replay, result


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, because cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


class Graph(Generic[T]):
    """A recorded function, with the values that it takes from the host."""

    def __init__(self, function: Callable[[], T], recorder: Recorder, like: Tensor) -> None:
        self.inputs = HostInputs(like.device, like.dtype)
        with self.inputs.collecting():
            self._replay, self.result = recorder.record(function)

    def replay(self, clock: Clock) -> T:
        self.inputs.fill(clock)
        self._replay()
        return self.result
