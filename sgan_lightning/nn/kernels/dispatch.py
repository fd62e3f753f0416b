"""Chooses between an operator's Triton kernel and its stock PyTorch route."""

import os
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.nn.kernels.checker import Checker, ToolchainError
from sgan_lightning.nn.kernels.comparison import Case, describe
from sgan_lightning.nn.reference import is_exporting, use_reference
from sgan_lightning.nn.switch import Switch

Setting: TypeAlias = bool | Literal["auto"]

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"

_setting: Switch[Setting] = Switch("auto")
_checker = Checker()
_passed: dict[str, dict[Hashable, Callable[..., Tensor]]] = {}  # by name, the launcher for each set of shapes
_failures: dict[str | None, str] = {}  # what is left out and why, by a kernel's name or None for all


def has_kernels(device: torch.device) -> bool:
    """CUDA has them, and so does a CPU in Triton's interpreter."""
    return device.type == "cuda" or (device.type == "cpu" and INTERPRETED)


def wants_kernel(x: Tensor) -> bool:
    """Whether an operator on x should use its kernel, provided that it passes its check."""
    return (
        (x.is_cuda or (INTERPRETED and x.is_cpu))
        and bool(_setting.value)
        and x.dtype != torch.float64
        and x.numel() > 0
        and not (use_reference() or is_exporting())
    )


def choose_kernels(
    setting: Setting, device: torch.device, work: Callable[[], object] | None = None
) -> AbstractContextManager[None]:
    """A reusable block within which operators follow `trainer.triton`. Outside any, that is "auto".

    `work` runs now, so that the kernels that it needs are checked before training rather than during it.
    Checks hold for every batch size, so a small batch will do.
    """
    block = _setting.to(setting)
    if work and setting and has_kernels(device):
        try:
            with block:
                work()
        finally:
            _checker.stop()
    return block


@dataclass(frozen=True)
class Kernel:
    """A function of tensors and plain values, with two implementations. A derivative is another call.

    Args:
        name: What messages call it. Kernels of one name are left out together.
        stock: The implementation in PyTorch's own operators, which is also the kernel's reference.
        launchers: Implementations in Triton as "module:function", of which the first to pass is used.
            What they compile must not depend on the batch size.
        tolerance: The largest relative error that a type allows.
    """

    name: str
    stock: Callable[..., Tensor]
    launchers: tuple[str, ...]
    tolerance: Callable[[torch.dtype], float] = lambda dtype: max(2 * torch.finfo(dtype).eps, 1e-5)

    def __call__(self, *arguments: Any) -> Tensor:
        if wants_kernel(arguments[0]) and (launch := self._choose(arguments)):
            with torch.cuda.device_of(arguments[0]):
                return launch(*arguments)
        return self.stock(*arguments)

    def _choose(self, arguments: tuple[Any, ...]) -> Callable[..., Tensor] | None:
        passed, key = (
            _passed.setdefault(self.name, {}),
            (self.stock, arguments[0].device, describe(*arguments)),
        )
        if key not in passed and not self._failure():
            self._check(*key)
            if self._failure() and _setting.value == "auto":
                warn(f"Going on more slowly without {self._failure()}.")
        if key not in passed and _setting.value is True:
            raise UserError(f"trainer.triton is true, but needs {self._failure()}. Set it to auto to go on.")
        return passed.get(key)

    def _check(self, stock: Callable[..., Tensor], device: torch.device, operands: tuple[Any, ...]) -> None:
        for launcher in self.launchers:
            try:
                verdict = _checker.check(Case(stock, launcher, device, operands), self.tolerance)
            except ToolchainError as error:
                _failures[None] = f"Triton, which cannot start ({error})"
                return
            if verdict.fault is None:
                _passed[self.name][stock, device, operands] = resolve_name(launcher)
                return
        _failures[self.name] = f"the Triton kernel for {self.name}, which {verdict.fault}"
        if verdict.lasting:  # a full card, say, is no reason to doubt the shapes that have passed
            _passed[self.name].clear()

    def _failure(self) -> str | None:
        return _failures.get(None) or _failures.get(self.name)


def define_operator(
    name: str,
    schema: str,
    kernel: Kernel,
    empty_result: Callable[..., Tensor],
    remember: Callable[..., None],
    backward: Callable[..., Any],
) -> Any:
    """`torch.ops.sgan.<name>`, which the compiler leaves whole and autograd differentiates by `backward`.

    `torch.library.custom_op` would import the compiler at the first call, which takes seconds.
    """
    qualified = f"sgan::{name}"
    torch.library.define(qualified, f"{schema} -> Tensor")
    torch.library.impl(qualified, "default", kernel)
    torch.library.register_fake(qualified, empty_result)
    torch.library.register_autograd(qualified, backward, setup_context=remember)
    return getattr(torch.ops.sgan, name).default
