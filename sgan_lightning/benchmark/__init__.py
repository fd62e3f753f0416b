"""How fast an experiment trains and generates on this machine."""

from sgan_lightning.benchmark.measuring import benchmark

__all__ = ["benchmark"]
