"""The type for large matrix products that need little precision."""

import torch
from torch import Tensor

from sgan_lightning.nn import working_dtype

NATIVE_ON_CPU = torch.cpu._is_avx512_bf16_supported()  # emulated, it is slower than float32


def quickest_dtype(x: Tensor) -> torch.dtype:
    """bfloat16 where x's device has it. Never float16, in which gradients would underflow."""
    native = NATIVE_ON_CPU if x.is_cpu else working_dtype(x, True) == torch.bfloat16
    return torch.bfloat16 if native and x.dtype == torch.float32 else x.dtype
