"""Triton kernels, each of which runs only at shapes where it has passed a check on this card."""

from sgan_lightning.nn.kernels.dispatch import (
    Kernel,
    choose_kernels,
    define_operator,
    has_kernels,
    wants_kernel,
)

__all__ = ["Kernel", "choose_kernels", "define_operator", "has_kernels", "wants_kernel"]
