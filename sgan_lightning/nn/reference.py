"""Chooses between each fast operator and the plain definition that stands beside it."""

from contextlib import AbstractContextManager

import torch
from torch import Tensor

from sgan_lightning.nn.switch import Switch

_reference = Switch(False)


def reference_operators() -> AbstractContextManager[None]:
    """Within this block, operators follow their definitions literally."""
    return _reference.to(True)


def use_reference() -> bool:
    return _reference.value


def wants_own_backward(x: Tensor) -> bool:
    """Whether a gradient will reach x eagerly. The compiler derives its own backward passes."""
    return x.requires_grad and torch.is_grad_enabled() and not torch.compiler.is_compiling()


def is_exporting() -> bool:
    """An exported graph must run where this package's operators do not exist."""
    if torch.compiler.is_dynamo_compiling():  # where torch 2.11 always claims to be exporting
        return False
    return torch.compiler.is_exporting() or torch.jit.is_tracing()
