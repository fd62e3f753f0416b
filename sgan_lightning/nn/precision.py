"""Precision is chosen inside the networks, block by block; autocast would also halve what must not be."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from sgan_lightning.nn.switch import Switch

_full = Switch(False)


def half_dtype(device: torch.device) -> torch.dtype | None:
    """On CUDA, bfloat16 where it is native, which is from Ampere on, and float16 before."""
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.get_device_properties(device).major >= 8 else torch.float16


def working_dtype(parameter: Tensor, half: bool, *, float16: bool = True) -> torch.dtype:
    """The type that a block computes in: its parameters' own, unless it may use half on a GPU.

    A block whose values could leave float16's range passes `float16=False`.
    """
    dtype = half_dtype(parameter.device) if half and not _full.value else None
    return parameter.dtype if dtype is None or (dtype == torch.float16 and not float16) else dtype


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
