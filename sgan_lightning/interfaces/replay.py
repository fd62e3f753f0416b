"""How a replayable part uses values that live on the host.

A CUDA graph freezes every Python number and branch. A number that changes between steps goes through
`device_scalar`, and one that decides a branch or a shape through `guarded`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from sgan_lightning.interfaces.clock import Clock, Scheduled, value_at

T = TypeVar("T")
MAX_SCALARS = 256


class HostInputs:
    """The scalars and guards of one recording."""

    # Not thread-local, because autograd runs a GPU's backward pass on a thread of its own.
    current: ClassVar["HostInputs | None"] = None
    shortcuts_allowed: ClassVar[bool] = True  # false within `fixed_shapes`

    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        # Made beforehand: inside a graph's memory, a replay could overwrite them before reading them.
        self.slots = torch.zeros(MAX_SCALARS, device=device, dtype=dtype)
        self.scalars: list[tuple[Callable[[Clock], float], Tensor]] = []
        self.guards: list[tuple[Callable[[Clock], Any], Any]] = []
        self.filled: dict[int, float] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        before, HostInputs.current = HostInputs.current, self
        try:
            yield
        finally:
            HostInputs.current = before

    def hold(self, clock: Clock) -> bool:
        """Say whether the recording took the branches that this clock calls for."""
        return all(read(clock) == value for read, value in self.guards)

    def fill(self, clock: Clock) -> None:
        for index, (read, scalar) in enumerate(self.scalars):
            if (value := read(clock)) != self.filled.get(index):
                scalar.fill_(value)
                self.filled[index] = value


def device_scalar(setting: Scheduled | Callable[[Clock], float], clock: Clock, like: Tensor) -> Tensor:
    """Put a setting's or a function's value on `like`'s device, as a scalar that each replay refills."""
    read = setting if callable(setting) else partial(value_at, setting)
    if (inputs := HostInputs.current) is None or isinstance(setting, int | float):
        return like.new_full([], read(clock), dtype=torch.promote_types(like.dtype, torch.float32))
    inputs.scalars.append((read, inputs.slots[len(inputs.scalars)]))
    return inputs.scalars[-1][1]


def guarded(read: Callable[[Clock], T], clock: Clock) -> T:
    """Return `read(clock)`, to branch on. It should seldom change, since the phase is then captured again."""
    value = read(clock)
    # A compiled network has finished growing, and the compiler must not see whether a capture is on.
    if not torch.compiler.is_compiling() and HostInputs.current is not None:
        HostInputs.current.guards.append((read, value))
    return value


@contextmanager
def fixed_shapes() -> Iterator[None]:
    """Make a CPU do the same operations as a GPU within this block."""
    before, HostInputs.shortcuts_allowed = HostInputs.shortcuts_allowed, False
    try:
        yield
    finally:
        HostInputs.shortcuts_allowed = before


def host_sync_is_free(x: Tensor) -> bool:
    """Say whether a shortcut may read tensors on `x`'s device. It must not change the draws or the result."""
    return x.device.type == "cpu" and HostInputs.shortcuts_allowed and HostInputs.current is None
