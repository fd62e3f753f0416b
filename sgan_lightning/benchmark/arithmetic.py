"""How much arithmetic some work is, and how much a device can do in a second."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.nn.watching import OperatorMode

aten = torch.ops.aten


class FlopCounter(OperatorMode):
    """Counts the convolutions and matrix products within a `with` block, by their type of number.

    PyTorch's own counter hooks into modules in a way that gradient penalties cannot pass.
    """

    def __init__(self) -> None:
        super().__init__()
        self.flops: Counter[torch.dtype] = Counter()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.namespace == "sgan":  # one of our own, which is made of PyTorch's
            backend = torch.DispatchKeySet(getattr(torch.DispatchKey, args[0].device.type.upper()))
            with self:
                return operator.redispatch(backend, *args, **kwargs or {})
        result = operator(*args, **kwargs or {})
        match operator.overloadpacket:
            case aten.mm | aten.bmm | aten.addmm | aten.addmm_ | aten.baddbmm:
                self.flops[result.dtype] += 2 * result.numel() * args[-1].shape[-2]
            case aten.convolution:
                x, weight, *_, transposed, _, _ = args
                self.flops[x.dtype] += _convolution_flops(x if transposed else result, weight)
            case aten.convolution_backward:
                grad, x, weight, *_, transposed, _, _, wanted = args
                self.flops[x.dtype] += sum(wanted[:2]) * _convolution_flops(x if transposed else grad, weight)
        return result


def _convolution_flops(coarse: Tensor, weight: Tensor) -> int:
    return 2 * coarse.numel() * weight.shape[1:].numel()


def peak_flops_per_s(device: torch.device, dtype: torch.dtype, now: Callable[[], float]) -> float:
    """Measure the device's best rate on a large matrix product and a large channels-last convolution."""
    side, channels, images = (
        (1024, 64, 8 * torch.get_num_threads()) if device.type == "cpu" else (8192, 512, 256)
    )
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    x, weight = (
        torch.randn(shape, device=device, dtype=dtype).contiguous(memory_format=torch.channels_last)
        for shape in ((images, channels, 32, 32), (channels, channels, 3, 3))
    )
    rates = []
    for work, flops in [
        (partial(torch.mm, matrix, matrix), 2 * side**3),
        (partial(F.conv2d, x, weight, padding=1), _convolution_flops(x, weight)),
    ] * 6:
        began = now()
        work()
        rates.append(flops / (now() - began))
    return max(rates)
