"""Chooses each block's precision. Autocast is not used, since it would also halve what must stay exact."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from sgan_lightning.nn.modes import Switch

AS_OLDER_CARD = os.environ.get("SGAN_AS_OLDER_CARD") == "1"  # lets a new card take the route of a T4

_full = Switch(False)


def is_before_ampere(device: torch.device) -> bool:
    """Whether this is a GPU without bfloat16, such as a T4."""
    return device.type == "cuda" and (AS_OLDER_CARD or torch.cuda.get_device_properties(device).major < 8)


def half_dtype(device: torch.device) -> torch.dtype | None:
    """Return the half-precision type of a CUDA device: bfloat16 if it has that, and otherwise float16."""
    if device.type != "cuda":
        return None
    return torch.float16 if is_before_ampere(device) else torch.bfloat16


def working_dtype(parameter: Tensor, half: bool, *, float16: bool = True) -> torch.dtype:
    """Return the type that a block computes in: its parameters' own, unless it may use half on a GPU.

    A block whose values could leave float16's range passes `float16=False`.
    """
    dtype = half_dtype(parameter.device) if half and not _full.value else None
    return parameter.dtype if dtype is None or (dtype == torch.float16 and not float16) else dtype


def quickest_dtype(x: Tensor) -> torch.dtype:
    """Return the type for large matrix products that need little precision: bfloat16 where it is native.

    It is never float16, in which gradients would underflow.
    """
    if x.is_cpu and x.dtype == torch.float32 and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return working_dtype(x, x.dtype == torch.float32, float16=False)


@contextmanager
def full_precision() -> Iterator[None]:
    """Within this block a GPU uses neither half precision nor TF32."""
    before = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    try:
        with _full.to(True):
            yield
    finally:
        torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = before
