"""Shows messages and progress on standard error, so that standard output holds only results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LINE_SECONDS = 15

# File and class names may hold brackets and colons, which must stay text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_listeners: list[Callable[[str], None]] = []


def say(message: str, style: str | None = None) -> None:
    """Show a message on the console, and write it to the run's log."""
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
def progress(description: str, total: int, unit: str = "images") -> Iterator[Callable[[int], None]]:
    """Show how many of `total` units are done, and yield the function that adds to that count.

    A terminal gets a bar. Redirected output gets a line at the start and another every `LINE_SECONDS`.
    """
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    redirected = not console.is_terminal
    bar = Progress(*columns, unit, TimeRemainingColumn(), console=console, transient=True, disable=redirected)
    task, started = bar.add_task(description, total=total), time.monotonic()
    done, last_line = 0, started

    def advance(count: int) -> None:
        nonlocal done, last_line
        bar.advance(task, count)
        done += count
        if redirected and 0 < done < total and (now := time.monotonic()) - last_line >= LINE_SECONDS:
            left, last_line = timedelta(seconds=round((now - started) * (total - done) / done)), now
            say(f"{description}: {done:,} of {total:,} {unit}, about {left} left")

    if redirected:
        say(f"{description}: 0 of {total:,} {unit}" if total else description)
    with bar:
        yield advance
