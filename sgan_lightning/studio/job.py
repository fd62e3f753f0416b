"""Long work in a thread of its own, which the page polls and may stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import Self

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.weights import Weights
from sgan_lightning.latent.projection.descent import Advance
from sgan_lightning.studio.workbench import Workbench


class _Stopped(Exception):
    pass


class Job:
    """A subclass checks its input in `__init__`, so that a mistake never displaces a running job."""

    weights: Weights | None = None  # those that `run` needs
    option = ""  # the command's option for them

    def __init__(self, bench: Workbench, status: str) -> None:
        self.bench, self.status, self.share = bench, status, 0.0
        self.error: str | None = None
        self.ended = Event()  # by finishing, failing or `stop`

    def run(self) -> None:
        raise NotImplementedError

    def start(self) -> Self:
        Thread(target=self._run, daemon=True).start()
        return self

    def stop(self) -> None:
        """Returns at once. The thread leaves at its next step."""
        if not self.ended.is_set():
            self.status = "Stopped."
            self.ended.set()

    def check_running(self) -> None:
        self.bench.check_open()
        if self.ended.is_set():
            raise _Stopped

    @contextmanager
    def progress(self, _: str, total: int) -> Iterator[Advance]:
        def advance(amount: int) -> None:
            self.check_running()
            self.share += amount / total

        yield advance

    def _run(self) -> None:
        try:
            self._download()  # not as `working`, so that closing the studio need not wait for it
            with self.bench.working():
                self.check_running()
                self.run()
        except _Stopped:
            pass
        except (UserError, OSError) as error:
            self.error = str(error).replace("the setting `weights`", self.option)
        except Exception as error:  # such as a GPU out of memory
            self.error = f"{type(error).__name__}: {error}"
            raise
        finally:
            self.ended.set()

    def _download(self) -> None:
        if self.weights and not self.weights.cached:
            status, self.status = self.status, f"Downloading {download_of(self.weights)}, once"
            self.weights.path  # noqa: B018
            self.check_running()
            self.status = status


def download_of(weights: Weights) -> str:
    return f"{weights.network} ({weights.megabytes} MB)"
