"""Moved to `sgan_lightning.nn`."""

from sgan_lightning.nn import quickest_dtype

__all__ = ["quickest_dtype"]
