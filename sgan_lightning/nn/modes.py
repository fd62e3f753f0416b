"""The modes that operators run in: by their plain definitions, with their own derivatives, or for export."""

from contextlib import AbstractContextManager
from typing import Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class Switch(Generic[T]):
    """A setting for the whole process, since autograd runs a GPU's backward pass on a thread of its own."""

    def __init__(self, value: T) -> None:
        self.value = value

    def to(self, value: T) -> "_Block[T]":
        """Return a `with` block that sets the value. It may be entered again, even within itself."""
        return _Block(self, value)


class _Block(Generic[T]):
    def __init__(self, switch: Switch[T], value: T) -> None:
        self.switch, self.value = switch, value
        self.before: list[T] = []

    def __enter__(self) -> None:
        self.before.append(self.switch.value)
        self.switch.value = self.value

    def __exit__(self, *_: object) -> None:
        self.switch.value = self.before.pop()


_reference = Switch(False)


def reference_operators() -> AbstractContextManager[None]:
    """Within this block, operators follow their definitions literally."""
    return _reference.to(True)


def use_reference() -> bool:
    return _reference.value


def wants_own_backward(x: Tensor) -> bool:
    """Whether a gradient will reach x eagerly. The compiler derives its own backward passes."""
    return x.requires_grad and torch.is_grad_enabled() and not torch.compiler.is_compiling()


def is_exporting() -> bool:
    """Whether a graph is being exported, which must then run without this package's operators."""
    if torch.compiler.is_dynamo_compiling():  # where torch 2.11 always claims to be exporting
        return False
    return torch.compiler.is_exporting() or torch.jit.is_tracing()
