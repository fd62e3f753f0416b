"""Chooses the Triton kernels that some operators offer. They are never the default."""

from contextlib import AbstractContextManager

from sgan_lightning.nn.switch import Switch

_triton = Switch()


def triton_kernels() -> AbstractContextManager[None]:
    """Within this block, an operator that has a Triton kernel uses it."""
    return _triton.on()


def use_triton() -> bool:
    return _triton.is_on
