"""Runs a function of device tensors as a CUDA graph, or through torch.compile. Training and drawing share it.

The networks themselves are never compiled, so their state keeps its plain keys, and penalties that
differentiate twice can go on calling them eagerly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Generic, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from sgan_lightning.interfaces import Clock, Growable, Stage
from sgan_lightning.interfaces.replay import HostInputs
from sgan_lightning.nn.watching import OperatorMode, tensors_in

T = TypeVar("T")
Call: TypeAlias = Callable[..., Any]
aten = torch.ops.aten
READS = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2)


class Recorder:
    """Records functions. The recordings may share memory, so replay them in the order they were made."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @contextmanager
    def session(self) -> Iterator[None]:
        """Surround the recordings, and the eager calls that warm them up."""
        yield

    def record(self, function: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """Return a function that replays this one, and its result, whose tensors each replay overwrites."""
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
    """Return the one stream of all captures, since cuBLAS keeps a workspace for each stream that it sees."""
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


class HostWorkError(RuntimeError):
    """Code did work on the host, which a graph would not repeat."""


class RefuseHostWork(OperatorMode):
    """Raises if code that should stay on `device` reads from it, copies to it or draws on the host."""

    def __init__(self, device: torch.device, *, allow_copies: bool = False) -> None:
        super().__init__()
        self.kind, self.allow_copies = device.type, allow_copies

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, packet = kwargs or {}, operator.overloadpacket
        if packet in READS and args[0].device.type == self.kind:
            raise HostWorkError("it reads a tensor on the host")
        if packet is aten._to_copy:
            self._check_copy(args[0], kwargs.get("device") or args[0].device)
        elif packet is aten.copy_:
            self._check_copy(args[1], args[0].device)
        result = operator(*args, **kwargs)
        if (
            torch.Tag.nondeterministic_seeded in operator.tags
            and tensors_in(result)[0].device.type != self.kind
        ):
            raise HostWorkError("it draws random numbers on the host")
        return result

    def _check_copy(self, source: Tensor, destination: torch.device) -> None:
        if source.device.type == self.kind != destination.type:
            raise HostWorkError("it copies a tensor to the host")
        if source.device.type != self.kind == destination.type and not self.allow_copies:
            raise HostWorkError("it copies a tensor from the host")


def call_eagerly(function: Callable[..., T], network: nn.Module, *arguments: Any) -> T:
    return function(network, *arguments)


def call_compiled(function: Callable[..., T], network: nn.Module, *arguments: Any) -> T:
    """Call `function(network, *arguments)` through the compiler. The network must be fully grown."""
    # Mixing and augmentation leave their results in several layouts, each of which would be compiled.
    inputs = [x.contiguous() if isinstance(x, Tensor) else x for x in arguments]
    if not isinstance(network, Growable):
        return _compiled(function)(network, *inputs)
    # Hide the stage's kimg, since each new value would cause a recompilation.
    stage, network.stage = network.stage, Stage(network.spec.resolution)
    try:
        return _compiled(function)(network, *inputs)
    finally:
        network.stage = stage


@cache
def _compiled(function: Callable[..., T]) -> Callable[..., T]:
    # With PyTorch's own random numbers, the compiled pass can be compared with the eager one.
    return torch.compile(function, dynamic=False, options={"fallback_random": True})


def cause_of(error: Exception) -> str:
    """Say in one line why a capture or a compilation failed."""
    reason = getattr(error, "inner_exception", error)  # the compiler wraps its backend's errors
    return next(iter(str(reason).strip().splitlines()), type(reason).__name__)[:300].rstrip(".")
