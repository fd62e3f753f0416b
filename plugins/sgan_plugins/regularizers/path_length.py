"""Path length regularisation (Karras et al., 2020, eq. 4)."""

import math
from typing import Annotated, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import (
    Clock,
    Discriminator,
    Generator,
    Pass,
    Regularizer,
    Scheduled,
    StyleGenerator,
    device_scalar,
    value_at,
)
from sgan_lightning.nn import input_gradient


def path_lengths(images: Tensor, ws: Tensor, direction: Tensor) -> Tensor:
    """Return ‖Jᵀy‖ for each image, [N], where y is `direction` over the root of the pixel count."""
    gradient = input_gradient(images * direction / math.sqrt(images.shape[2] * images.shape[3]), ws)
    return gradient.square().sum(2).mean(1).sqrt()


class PathLength(Regularizer):
    """Asks that a step of fixed size in W change the image by a fixed amount.

    Args:
        weight: How strongly the penalty counts. While a schedule holds it at 0, the phase is skipped.
        interval: How many steps pass between penalties.
        decay: How far the running mean length moves towards each batch's.
        batch_shrink: The penalty uses a micro-batch that is this many times smaller, to save memory.
        max_resolution: The penalty stops once the networks have grown beyond this.
    """

    player = "generator"
    replayable = True
    mean: Tensor

    def __init__(
        self,
        *,
        weight: Scheduled = 2,
        interval: PositiveInt = 4,
        decay: Annotated[float, Field(gt=0, le=1)] = 0.01,
        batch_shrink: PositiveInt = 2,
        max_resolution: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        self.weight, self.interval, self.decay, self.batch_shrink = weight, interval, decay, batch_shrink
        self.max_resolution = max_resolution or math.inf
        self.register_buffer("mean", torch.zeros([]))

    def check(self, generator: Generator, discriminator: Discriminator) -> None:
        if not isinstance(generator, StyleGenerator):
            raise UserError(f"Path length is measured in W, and {type(generator).__name__} has no W.")

    def active(self, clock: Clock) -> bool:
        return value_at(self.weight, clock) > 0 and clock.resolution <= self.max_resolution

    def forward(self, batch: Pass) -> Tensor:
        count = max(len(batch.labels) // self.batch_shrink, 1)
        ws = batch.styles(batch.latents[:count], batch.labels[:count])
        ws = ws if ws.requires_grad else ws.clone().requires_grad_()  # the mapping may be frozen
        generator = cast(StyleGenerator, batch.generator)
        images = generator.synthesize(ws)
        lengths = path_lengths(
            images, ws, torch.randn(images.shape, device=images.device, dtype=images.dtype)
        )
        lengths = lengths * math.sqrt(generator.num_ws / generator.active_ws)  # a mean over the rows in use
        return device_scalar(self.weight, batch.clock, lengths) * self.penalty(lengths).mean()

    def penalty(self, lengths: Tensor) -> Tensor:
        """Move the running mean, then measure from it. The gradient passes through both."""
        mean = self.mean.clone().lerp(lengths.mean(), self.decay)
        self.mean.copy_(mean.detach())
        return (lengths - mean).square()
