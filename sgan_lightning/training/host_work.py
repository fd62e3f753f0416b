"""Finds the work that a CUDA graph would fail on, or would silently freeze."""

from typing import Any

import torch
from torch import Tensor

from sgan_lightning.nn.dispatch import OperatorMode, tensors_in

aten = torch.ops.aten
READS = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2)


class HostWorkError(RuntimeError):
    pass


class RefuseHostWork(OperatorMode):
    """Raises if code that should stay on `device` reads from it, copies to it or draws on the host."""

    def __init__(self, device: torch.device, *, allow_copies: bool = False) -> None:
        super().__init__()
        self.kind, self.allow_copies = device.type, allow_copies

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, packet = kwargs or {}, operator.overloadpacket
        if packet in READS and args[0].device.type == self.kind:
            raise HostWorkError("it reads a tensor on the host")
        if packet is aten._to_copy:
            self._check_copy(args[0], kwargs.get("device") or args[0].device)
        elif packet is aten.copy_:
            self._check_copy(args[1], args[0].device)
        result = operator(*args, **kwargs)
        if (
            torch.Tag.nondeterministic_seeded in operator.tags
            and tensors_in(result)[0].device.type != self.kind
        ):
            raise HostWorkError("it draws random numbers on the host")
        return result

    def _check_copy(self, source: Tensor, destination: torch.device) -> None:
        if source.device.type == self.kind != destination.type:
            raise HostWorkError("it copies a tensor to the host")
        if source.device.type != self.kind == destination.type and not self.allow_copies:
            raise HostWorkError("it copies a tensor from the host")
