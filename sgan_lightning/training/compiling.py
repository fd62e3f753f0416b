"""Runs functions of the networks through torch.compile.

The networks themselves are never compiled, so their state keeps its plain keys, and penalties that
differentiate twice can go on calling them eagerly.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from sgan_lightning.interfaces import Growable, Stage

T = TypeVar("T")
Call: TypeAlias = Callable[..., Any]


def call_eagerly(function: Callable[..., T], network: nn.Module, *arguments: Any) -> T:
    return function(network, *arguments)


def call_compiled(function: Callable[..., T], network: nn.Module, *arguments: Any) -> T:
    """function(network, *arguments), for a network that has finished growing."""
    # Mixing and augmentation leave their results in several layouts, each of which would be compiled.
    inputs = [x.contiguous() if isinstance(x, Tensor) else x for x in arguments]
    with _without_stage_kimg(network):
        return _compiled(function)(network, *inputs)


@cache
def _compiled(function: Callable[..., T]) -> Callable[..., T]:
    # With PyTorch's own random numbers, the compiled pass can be compared with the eager one.
    return torch.compile(function, dynamic=False, options={"fallback_random": True})


@contextmanager
def _without_stage_kimg(network: nn.Module) -> Iterator[None]:
    """The last stage without its kimg, since each new value would cause a recompilation."""
    if not isinstance(network, Growable):
        yield
        return
    stage, network.stage = network.stage, Stage(network.spec.resolution)
    try:
        yield
    finally:
        network.stage = stage
