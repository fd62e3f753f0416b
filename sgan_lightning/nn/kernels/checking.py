"""Checks a kernel against its reference on this card, and times the two.

The check runs in a child process, because a bad kernel can ruin the GPU's context. Verdicts are cached.
"""

import hashlib
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from threading import RLock, Timer
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sgan_lightning.console import say
from sgan_lightning.files import cache_dir, write_text
from sgan_lightning.nn.accuracy import MismatchError, require_accurate
from sgan_lightning.nn.precision import full_precision

IMAGES = 2  # in the batch that a kernel is checked on
LAUNCH_MS = 0.1  # a difference this small is only the cost of launching, which a CUDA graph removes
TIME_LIMIT_S = 300
IDLE_LIMIT_S = 30  # the child holds some of the card's memory, but takes seconds to start


class Operand(NamedTuple):
    """What a kernel's code can depend on in a tensor. One with four axes is a batch, of any size."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    planar: bool

    def draw(self, device: torch.device) -> Tensor:
        x = torch.randn(self.shape, device=device).to(self.dtype)
        return x if self.planar else x.contiguous(memory_format=torch.channels_last)


class Case(NamedTuple):
    """One kernel at one set of shapes."""

    reference: Callable[..., Tensor]
    launcher: str
    device: torch.device
    arguments: tuple[Any, ...]
    floor: float


class Verdict(NamedTuple):
    fault: str | None = None  # why the kernel must not be used
    lasting: bool = True  # whether another try would end alike
    slower: bool = False  # than the reference


def describe(x: Any) -> Any:
    """Return what a verdict can depend on in one of a kernel's arguments."""
    if not isinstance(x, Tensor):
        return tuple(x) if isinstance(x, list) else x
    if x.ndim != 4:
        return Operand(tuple(x.shape), x.dtype, True)
    return Operand((IMAGES, *x.shape[1:]), x.dtype, x.stride(1) != 1)


def summarize(error: Exception) -> str:
    """Return the line of an error that says most: the last of a compiler's listing, else the first."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if type(error).__name__ == "CompilationError" else 0].strip().rstrip(".")


def compare(case: Case) -> Verdict:
    """Run the kernel and its reference on the same random inputs, and judge its error and its speed."""
    from triton import TritonError

    try:
        torch.manual_seed(0)
        inputs = [each.draw(case.device) if isinstance(each, Operand) else each for each in case.arguments]
        kernel, plain = partial(resolve_name(case.launcher), *inputs), partial(case.reference, *inputs)
        with full_precision():
            exact = case.reference(*(x.float() if isinstance(x, Tensor) else x for x in inputs))
        where = f"{'×'.join(map(str, inputs[0].shape[1:]))} in {str(inputs[0].dtype).removeprefix('torch.')}"
        with torch.cuda.device_of(inputs[0]):
            require_accurate(kernel(), plain(), exact, f"its result at {where}", floor=case.floor)
            return Verdict(slower=_milliseconds(kernel, exact) > _milliseconds(plain, exact) + LAUNCH_MS)
    except Exception as error:  # whatever a compiler or a driver raises is the verdict
        # A wrong result or a compile error will recur. A full GPU or a missing tool may not.
        lasting = isinstance(error, MismatchError | TritonError)
        return Verdict(f"failed its check ({summarize(error)})", lasting)


def _milliseconds(work: Callable[[], object], result: Tensor) -> float:
    """Time the work on the GPU. Triton's interpreter, which only tests use, is not timed."""
    from triton.testing import do_bench

    return do_bench(work, warmup=2, rep=10, return_mode="median") if result.is_cuda else 0


def serve() -> None:
    """Answer each case on standard input with a verdict on standard output."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # compilers print
    with suppress(EOFError):
        while True:
            verdict = compare(pickle.load(sys.stdin.buffer))
            if verdict.fault is None:
                torch.cuda.empty_cache()  # the parent needs it
            pickle.dump(verdict, answers)
            answers.flush()


class ToolchainError(Exception):
    """No kernel can be built here."""


class Checker:
    """Hands cases to the child process. One child serves all the cases that come close together."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._timer: Timer | None = None
        self._lock = RLock()
        self._announced = False

    def check(self, case: Case) -> Verdict:
        """Return the cached verdict on this case, or else get one from the child."""
        try:
            path = _verdict_path(case)
        except Exception as error:  # Triton reports a missing compiler or driver in many ways
            raise ToolchainError(summarize(error)) from error
        with suppress(OSError, ValueError, TypeError):
            return Verdict(*json.loads(path.read_text()))
        verdict = self._ask(case)
        if verdict.fault:
            self.stop()  # its context may be ruined
        if verdict.lasting:
            with suppress(OSError):  # a read-only cache costs only time
                write_text(path, json.dumps(verdict))
        return verdict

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
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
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
    key = _toolchain(case.device), _source(case.launcher), case.launcher, case.arguments, case.floor
    return cache_dir("kernels") / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"


@cache
def _toolchain(device: torch.device) -> tuple[str, ...]:
    """Name the card and the versions. This raises without Triton, or without the C compiler that it needs."""
    import triton

    card = "interpreter"
    if device.type == "cuda":
        card = f"{torch.cuda.get_device_name(device)} {triton.runtime.driver.active.get_current_target()}"
    return card, torch.__version__, triton.__version__


@cache
def _source(launcher: str) -> str:
    """Return a digest of the files beside a launcher, which hold its kernel and its tables."""
    folder = Path(str(import_module(launcher.partition(":")[0]).__file__)).parent
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).hexdigest()
