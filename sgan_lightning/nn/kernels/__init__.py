"""Chooses between an operator's Triton kernel and PyTorch's own operators.

A kernel runs only at shapes where it has proved right and no slower on this card.
"""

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
from sgan_lightning.nn.kernels.checking import Case, Checker, ToolchainError, Verdict, describe
from sgan_lightning.nn.modes import Switch, is_exporting, use_reference
from sgan_lightning.nn.precision import is_before_ampere

Setting: TypeAlias = bool | Literal["auto"]

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"

_setting: Switch[Setting] = Switch("auto")
_checker = Checker()
# Both go by a kernel's name and the type of its input, so that a fault in one type spares the others.
_chosen: dict[Hashable, dict[Hashable, Callable[..., Tensor]]] = {}  # what runs at each set of shapes
_failures: dict[Hashable, str] = {}  # what is left out and why; the key None stands for all kernels


def has_kernels(device: torch.device) -> bool:
    """Whether kernels can run on this device: a CUDA one, or a CPU in Triton's interpreter."""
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
    """Return a reusable block within which operators follow `trainer.triton`. Outside any, that is "auto".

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
        launchers: Implementations in Triton as "module:function". The first that is right and no slower than
            `stock` is used. What they compile must not depend on the batch size.
        floor: The relative error that passes even where `stock` makes none, as in float32.
        needs_tensor_cores: Do not build it for cards before Ampere, whose tensor cores Triton does not use.
    """

    name: str
    stock: Callable[..., Tensor]
    launchers: tuple[str, ...]
    floor: float = 1e-5
    needs_tensor_cores: bool = False

    def __call__(self, *arguments: Any) -> Tensor:
        if not wants_kernel(arguments[0]):
            return self.stock(*arguments)
        with torch.cuda.device_of(arguments[0]):
            return self._choose(arguments)(*arguments)

    def _choose(self, arguments: tuple[Any, ...]) -> Callable[..., Tensor]:
        """Return the implementation for these shapes. `trainer.triton=true` insists on even a slow kernel."""
        device, kind, insist = arguments[0].device, (self.name, arguments[0].dtype), _setting.value is True
        chosen, key = _chosen.setdefault(kind, {}), (self.stock, device, insist, *map(describe, arguments))
        if key in chosen:
            return chosen[key]
        if self.needs_tensor_cores and is_before_ampere(device) and not insist:
            return self.stock
        if not (failure := _failures.get(None) or _failures.get(kind)):
            try:
                launcher, verdict = self._best_launcher(device, key[3:], insist)
                if not verdict.fault:
                    chosen[key] = self.stock if verdict.slower and not insist else resolve_name(launcher)
                    return chosen[key]
                failure = _failures[kind] = f"the Triton kernel for {self.name}, which {verdict.fault}"
                if verdict.lasting:  # a full card, say, is no reason to doubt the shapes that have passed
                    chosen.clear()
            except ToolchainError as error:
                failure = _failures[None] = f"Triton, which cannot start ({error})"
            if not insist:
                warn(f"Going on more slowly without {failure}.")
        if insist:
            raise UserError(f"trainer.triton is true, but needs {failure}. Set it to auto to go on.")
        return self.stock

    def _best_launcher(
        self, device: torch.device, operands: tuple[Any, ...], insist: bool
    ) -> tuple[str, Verdict]:
        """Return the first launcher that will do. Failing that, one that is only slow beats a wrong one."""
        verdicts = {}
        for launcher in self.launchers:
            verdict = _checker.check(Case(self.stock, launcher, device, operands, self.floor))
            if not verdict.fault and (insist or not verdict.slower):
                return launcher, verdict
            verdicts[launcher] = verdict
        return min(verdicts.items(), key=lambda item: bool(item[1].fault))


def define_operator(
    name: str,
    schema: str,
    kernel: Kernel,
    empty_result: Callable[..., Tensor],
    remember: Callable[..., None],
    backward: Callable[..., Any],
) -> Any:
    """Define `torch.ops.sgan.<name>`, which the compiler leaves whole and `backward` differentiates.

    `torch.library.custom_op` would import the compiler at the first call, which takes seconds.
    """
    qualified = f"sgan::{name}"
    torch.library.define(qualified, f"{schema} -> Tensor")
    torch.library.impl(qualified, "default", kernel)
    torch.library.register_fake(qualified, empty_result)
    torch.library.register_autograd(qualified, backward, setup_context=remember)
    return getattr(torch.ops.sgan, name).default
