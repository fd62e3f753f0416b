"""Chooses between an operator's Triton kernel and its stock PyTorch route."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.nn.kernels.checker import Checker
from sgan_lightning.nn.kernels.comparison import Case, describe
from sgan_lightning.nn.switch import Switch

Setting: TypeAlias = bool | Literal["auto"]

_setting: Switch[Setting] = Switch("auto")
_checker = Checker()
_passed: dict[Case, Callable[..., Tensor]] = {}
_failures: dict[str, str] = {}  # why each kernel is left out, by its name


def has_kernels(device: torch.device) -> bool:
    """CUDA has them, and so does a CPU in Triton's interpreter."""
    return device.type == "cuda" or (device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1")


def choose_kernels(
    setting: Setting, device: torch.device, work: Callable[[], object] = lambda: None
) -> AbstractContextManager[None]:
    """A reusable block within which operators follow `trainer.triton`. Outside any, that is "auto".

    `work` runs now, so that the kernels that it needs are checked before training rather than during it.
    Checks hold for every batch size, so a small batch will do.
    """
    block = _setting.to(setting)
    if setting and has_kernels(device):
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
        launcher: "module:function" of the one in Triton. What it compiles must not depend on the batch size.
        tolerance: The largest relative error that a type allows.
    """

    name: str
    stock: Callable[..., Tensor]
    launcher: str
    tolerance: Callable[[torch.dtype], float] = lambda dtype: max(2 * torch.finfo(dtype).eps, 1e-5)

    def __call__(self, x: Tensor, *arguments: Any) -> Tensor:
        if _setting.value and has_kernels(x.device) and x.dtype != torch.float64 and x.numel():
            case = Case(self.stock, self.launcher, x.device, describe(x, *arguments))
            if self._passes(case, x.dtype):
                with torch.cuda.device_of(x):
                    return _passed[case](x, *arguments)
        return self.stock(x, *arguments)

    def _passes(self, case: Case, dtype: torch.dtype) -> bool:
        if self.name not in _failures and case not in _passed:
            if (failure := _checker.check(case, self.tolerance(dtype))) is None:
                _passed[case] = resolve_name(self.launcher)
            else:
                _failures[self.name] = failure
                if _setting.value == "auto":
                    warn(f"Going on without the Triton kernel for {self.name}, so more slowly: {failure}.")
        if self.name in _failures and _setting.value is True:
            raise UserError(
                f"trainer.triton is true, but the kernel for {self.name} cannot be used: "
                f"{_failures[self.name]}. Set it to auto to train without that kernel."
            )
        return self.name not in _failures
