"""Gets a verdict on a kernel from the cache, or else from a child process."""

import hashlib
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import RLock, Timer

import torch

from sgan_lightning.console import say
from sgan_lightning.files import cache_dir, replacing
from sgan_lightning.nn.kernels import comparison
from sgan_lightning.nn.kernels.comparison import Case, Verdict, summarize

TIME_LIMIT_S = 300
IDLE_LIMIT_S = 30  # the child holds some of the card's memory, but takes seconds to start


class ToolchainError(Exception):
    """No kernel can be built here."""


class Checker:
    """One child serves all the cases that come close together."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._timer: Timer | None = None
        self._lock = RLock()
        self._announced = False

    def check(self, case: Case, tolerance: Callable[[torch.dtype], float]) -> Verdict:
        """The kernel may be used if the verdict has no `fault`."""
        try:
            path = _verdict_path(case)
        except Exception as error:
            raise ToolchainError(summarize(error)) from error
        try:
            verdict = Verdict(*json.loads(path.read_text()))
        except (OSError, ValueError, TypeError):
            verdict = self._ask(case)
            if verdict.lasting:
                with suppress(OSError), replacing(path) as scratch:  # a read-only cache costs only time
                    scratch.write_text(json.dumps(verdict))
        shape, dtype, _ = case.arguments[0]
        if verdict.fault is None and verdict.error <= tolerance(dtype):
            return verdict
        self.stop()  # its context may be ruined
        where = f"{'×'.join(map(str, shape[1:]))} in {str(dtype).removeprefix('torch.')}"
        fault = verdict.fault or f"differs from its reference by {verdict.error:.2g} at {where}"
        return verdict._replace(fault=fault)

    def stop(self) -> None:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            if self._child is not None:
                self._child.kill()
                self._child.communicate()
            self._child = self._timer = None

    def _ask(self, case: Case) -> Verdict:
        if case.device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
            torch.cuda.empty_cache()  # the child needs room
        with self._lock:
            child = self._child = self._child or self._start()
            assert child.stdin and child.stdout
            self._restart(Timer(TIME_LIMIT_S, child.kill))
            try:
                child.stdin.write(pickle.dumps(case))
                child.stdin.flush()
                return pickle.load(child.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                return Verdict(fault="crashed or hung in its check", lasting=False)
            except BaseException:  # an answer left unread would be taken for the next case's
                self.stop()
                raise
            finally:
                self._restart(Timer(IDLE_LIMIT_S, self.stop))

    def _start(self) -> subprocess.Popen[bytes]:
        if not self._announced:
            say("Building and checking the Triton kernels for these layers. Later runs reuse them.")
            self._announced = True
        # Unlike multiprocessing, this does not run the user's script again.
        return subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {comparison.__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )

    def _restart(self, timer: Timer) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, timer.daemon = timer, True
        timer.start()


def _verdict_path(case: Case) -> Path:
    key = _toolchain(case.device), _source(case.launcher), case.launcher, case.arguments
    return cache_dir("kernels") / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"


@cache
def _toolchain(device: torch.device) -> tuple[str, ...]:
    """The card and the versions. It raises without Triton, or without the C compiler that Triton needs."""
    import triton

    card = "interpreter"
    if device.type == "cuda":
        card = f"{torch.cuda.get_device_name(device)} {triton.runtime.driver.active.get_current_target()}"
    return card, torch.__version__, triton.__version__


@cache
def _source(launcher: str) -> str:
    """A digest of the files beside a launcher, which hold its kernel and its tables."""
    folder = Path(str(import_module(launcher.partition(":")[0]).__file__)).parent
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).hexdigest()
