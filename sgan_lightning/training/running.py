"""Running means: the buffers that a step changes, and the average of the generator."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sgan_lightning import ranks
from sgan_lightning.interfaces import Clock


class RunningBuffers:
    """Keeps buffers finite and equal on all ranks.

    It takes every buffer, because neither BatchNorm nor a replayed graph marks the ones that it changes.
    """

    def __init__(self, buffers: Iterable[Tensor]) -> None:
        by_type = defaultdict(list)
        for buffer in buffers:
            if buffer.is_floating_point() and buffer.numel() and 0 not in buffer.stride():
                by_type[buffer.dtype].append(buffer.detach())
        self.groups = [_Flattened(group) for group in by_type.values()]

    def settle(self) -> None:
        for group in self.groups:
            group.settle()


class _Flattened:
    def __init__(self, buffers: list[Tensor]) -> None:
        self.buffers, self.settled = buffers, torch.cat([buffer.flatten() for buffer in buffers])
        self.flat = self.settled.clone()
        parts = self.flat.split([buffer.numel() for buffer in buffers])
        self.views = [part.view(buffer.shape) for part, buffer in zip(parts, buffers, strict=True)]

    def settle(self) -> None:
        torch._foreach_copy_(self.views, self.buffers)
        if ranks.count() > 1:  # by averaging the changes, constants stay exactly as they are
            ranks.average([self.flat.sub_(self.settled)])
            self.flat.add_(self.settled)
        torch.where(self.flat.isfinite(), self.flat, self.settled, out=self.flat)
        self.settled.copy_(self.flat)
        torch._foreach_copy_(self.buffers, self.views)


def half_life_decay(clock: Clock, half_life_kimg: float, rampup: float | None) -> float:
    """The share of the average that survives one step. Ramp-up caps the half-life by the run's age."""
    half_life = half_life_kimg * 1000 if rampup is None else min(half_life_kimg * 1000, clock.images * rampup)
    return 0.5 ** (clock.batch / half_life) if half_life else 0


@torch.no_grad()
def update_average(average: nn.Module, source: nn.Module, decay: float) -> None:
    """Parameters are averaged; buffers are running means already, and are copied."""
    torch._foreach_lerp_(list(average.parameters()), list(source.parameters()), 1 - decay)
    if buffers := list(source.buffers()):
        torch._foreach_copy_(list(average.buffers()), buffers)
