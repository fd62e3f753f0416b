"""Optional ways to run the networks faster on a GPU. None of them changes what is saved."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sgan_lightning.devices import own_randomness
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Generator, Growable, Stage
from sgan_lightning.nn import triton_kernels

T = TypeVar("T")


@dataclass(frozen=True)
class Acceleration:
    """The `trainer` settings of the same names.

    What is compiled is a function of a network, never the network, so its state keeps its plain keys
    and the regularisers, which differentiate twice, can go on calling it eagerly.
    """

    compile: bool = False
    cuda_graphs: bool = False
    triton: bool = False

    def check(self, device: str) -> None:
        for name in ("cuda_graphs", "triton"):
            if getattr(self, name) and device != "cuda":
                raise UserError(
                    f"trainer.{name} needs CUDA, and this run is on the {device}. Set it to false."
                )
        if self.triton and not find_spec("triton"):
            raise UserError("trainer.triton needs the package triton. Install it, or set this to false.")

    def kernels(self) -> AbstractContextManager[None]:
        """A block within which operators use the kernels asked for."""
        return triton_kernels() if self.triton else nullcontext()

    @torch.no_grad()
    def prepare(self, generator: Generator, device: torch.device) -> None:
        """Have operators build the tables that they keep, which must lie outside a graph's memory."""
        if self.cuda_graphs:
            z = next(generator.parameters()).new_zeros(1, generator.z_dim)
            with own_randomness(device, 0), self.kernels(), _fully_grown(generator):
                generator(z, torch.eye(1, generator.spec.num_classes).to(z))

    def begin_step(self) -> None:
        """From here on, the graphs may overwrite what they gave in the last step."""
        if self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()

    def run(self, function: Callable[..., T], network: nn.Module, *arguments: Any) -> T:
        """function(network, *arguments). It stays eager during growth, where no two steps are alike."""
        if not (self.compile or self.cuda_graphs) or (isinstance(network, Growable) and network.is_growing):
            return function(network, *arguments)
        # Mixing and augmentation leave their results in several layouts, each of which would be compiled.
        inputs = [x.contiguous() if isinstance(x, Tensor) else x for x in arguments]
        with _fully_grown(network):
            return _compiled(function, self)(network, *inputs)


EAGER = Acceleration()


@cache
def _compiled(function: Callable[..., T], how: Acceleration) -> Callable[..., T]:
    if not how.compile:
        return torch.compile(function, dynamic=False, backend="cudagraphs")
    return torch.compile(function, dynamic=False, mode="reduce-overhead" if how.cuda_graphs else None)


@contextmanager
def _fully_grown(network: nn.Module) -> Iterator[None]:
    """The last stage without its age, each new value of which would be compiled afresh."""
    if not isinstance(network, Growable):
        yield
        return
    stage, network.stage = network.stage, Stage(network.spec.resolution)
    try:
        yield
    finally:
        network.stage = stage
