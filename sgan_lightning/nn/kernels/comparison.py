"""Compares a kernel with its reference. This runs in a child process: a bad kernel can ruin its context."""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sgan_lightning.nn.precision import full_precision

IMAGES = 2


class Operand(NamedTuple):
    """What a kernel's code can depend on in a tensor. One with four axes is a batch, of any size."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    planar: bool

    def draw(self, device: torch.device) -> Tensor:
        x = torch.randn(self.shape, device=device).to(self.dtype)
        return x if self.planar else x.contiguous(memory_format=torch.channels_last)


class Case(NamedTuple):
    reference: Callable[..., Tensor]
    launcher: str
    device: torch.device
    arguments: tuple[Any, ...]


class Verdict(NamedTuple):
    error: float = float("nan")  # relative to the reference, in the L2 norm
    fault: str | None = None  # what kept the kernel from giving a result
    lasting: bool = True  # whether another try would end alike


def describe(*arguments: Any) -> tuple[Any, ...]:
    return tuple(map(_describe, arguments))


def _describe(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return tuple(x) if isinstance(x, list) else x
    if x.ndim != 4:
        return Operand(tuple(x.shape), x.dtype, True)
    return Operand((IMAGES, *x.shape[1:]), x.dtype, x.stride(1) != 1)


def summarize(error: Exception) -> str:
    """The line of an exception that says most: the last of a compiler's listing, else the first."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if type(error).__name__ == "CompilationError" else 0].strip().rstrip(".")


def compare(case: Case) -> Verdict:
    try:
        torch.manual_seed(0)
        inputs = [each.draw(case.device) if isinstance(each, Operand) else each for each in case.arguments]
        with full_precision():
            expected = case.reference(*(x.float() if isinstance(x, Tensor) else x for x in inputs))
    except Exception as error:
        return Verdict(fault=f"could not be checked ({summarize(error)})", lasting=False)
    try:
        with torch.cuda.device_of(inputs[0]):
            found = resolve_name(case.launcher)(*inputs)
        return Verdict(((found - expected).norm() / expected.norm().clamp(min=1e-30)).item())
    except Exception as error:
        # A bad memory access or a compile error will recur. A full GPU or a missing tool may not.
        lasting = "illegal" in str(error) or type(error).__module__.startswith("triton")
        return Verdict(fault=f"failed its check ({summarize(error)})", lasting=lasting)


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
