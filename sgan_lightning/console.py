"""Messages and progress, all on standard error so that standard output holds only results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# File and class names may hold brackets and colons, which must stay text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_listeners: list[Callable[[str], None]] = []


def say(message: str, style: str | None = None) -> None:
    console.print(message.encode(errors="backslashreplace").decode(), style=style)  # names need not be UTF-8
    note(message)


def warn(message: str) -> None:
    say(f"Warning: {message}", "yellow")


def note(message: str) -> None:
    """Write to the run's log, without showing it on the console."""
    for listener in _listeners:
        listener(message)


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Within the block, `listener` gets a copy of each message."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar, or one line in a log file; the function yielded advances it."""
    if not console.is_terminal:
        say(f"{description} ({total:,})")
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    hidden = not console.is_terminal
    with Progress(*columns, TimeRemainingColumn(), console=console, transient=True, disable=hidden) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))
