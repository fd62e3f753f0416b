"""A process-wide setting for the length of a `with` block."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Switch(Generic[T]):
    """Not thread-local, because autograd runs a GPU's backward pass on a thread of its own."""

    def __init__(self, value: T) -> None:
        self.value = value

    def to(self, value: T) -> "_Block[T]":
        """A block that may be entered again, even within itself."""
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
