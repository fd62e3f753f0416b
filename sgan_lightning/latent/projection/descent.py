"""The optimiser that the search and the tuning share."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from sgan_lightning.nn import full_precision

Advance = Callable[[int], object]  # told of each piece of work done, in images × steps
Progress = Callable[[str, int], AbstractContextManager[Advance]]  # as `console.progress`

RAMP_UP, RAMP_DOWN = 0.05, 0.25  # shares of the steps


def descend(
    groups: Sequence[tuple[Sequence[Tensor], float]],
    losses: Callable[[int], Tensor],
    steps: int,
    advance: Advance,
) -> None:
    """Adam on groups of tensors, each at its own rate, under the projector's schedule (Karras et al., 2020).

    `losses` takes the step and gives one loss an image. They are summed, so no image depends on its batch.
    """
    tensors = [tensor.requires_grad_() for group, _ in groups for tensor in group]
    adam = torch.optim.Adam([{"params": group, "lr": rate} for group, rate in groups], betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: _ramp((step + 1) / (steps + 1)))
    # The gradients of a mean over a megapixel would underflow in float16.
    with torch.enable_grad(), full_precision():
        for step in range(steps):
            each = losses(step)
            each.sum().backward(inputs=tensors)
            adam.step()
            adam.zero_grad()
            schedule.step()
            advance(len(each))
    for tensor in tensors:
        tensor.requires_grad_(False)


def _ramp(t: float) -> float:
    return min(t / RAMP_UP, 1) * (1 - math.cos(math.pi * min((1 - t) / RAMP_DOWN, 1))) / 2
