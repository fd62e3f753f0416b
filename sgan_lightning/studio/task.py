"""Long work in a thread of its own, which a page follows and may stop."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Thread

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.weights import Weights, weights_option
from sgan_lightning.latent.projection.search import Advance
from sgan_lightning.studio.workbench import Workbench


class _Stopped(Exception):
    pass


class Task:
    """One piece of long work. Setting `stopped` ends it at its next step, and it stores nothing more."""

    def __init__(self, bench: Workbench, lock: AbstractContextManager[object], title: str) -> None:
        self.bench, self.lock, self.title = bench, lock, title
        self.status, self.share, self.stopped = title, 0.0, False

    def start(self, work: Callable[["Task"], None], on_end: Callable[[str], None]) -> None:
        """Run `work`. Unless it is stopped, `on_end` then gets its error, which is empty after a success."""

        def run() -> None:
            error = "The work failed. The terminal that runs the studio shows why."
            try:
                work(self)
                error = ""
            except (_Stopped, UserError, OSError) as expected:
                error = str(expected)
            finally:
                with self.lock:
                    if not self.stopped:
                        on_end(error)

        Thread(target=run, daemon=True).start()

    @contextmanager
    def storing(self) -> Iterator[None]:
        """Hold the session's lock to change its state, or end the work if it has been stopped."""
        with self.lock:
            self.bench.check_open()
            if self.stopped:
                raise _Stopped
            yield

    @contextmanager
    def using(self, weights: Weights, option: str) -> Iterator[None]:
        """Fetch the weights for the block's work. `option` is the one that takes a local file of them."""
        with weights_option(option):
            if not weights.cached:
                self.status = f"Downloading {weights}, which is needed only once"
            weights.path  # noqa: B018  # outside `working`, so that closing the studio need not wait for it
            with self.storing():
                self.status = self.title
            with self.bench.working():
                yield

    @contextmanager
    def progress(self, phase: str, total: int, unit: str = "") -> Iterator[Advance]:
        """Stand in for `console.progress`, and show each phase of the work on the page."""

        def advance(amount: int) -> None:
            with self.storing():
                self.share += amount / total

        self.status, self.share = self.title if self.title.startswith(phase) else f"{self.title}. {phase}", 0
        advance(0)
        yield advance
