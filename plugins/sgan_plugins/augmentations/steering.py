"""A probability that keeps the discriminator's overfitting at a target (Karras et al., 2020, section 3)."""

from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Augmentation, Clock, Schedule, Scheduled, Share, device_scalar, value_at


class Controller(nn.Module):
    """What steering changes, kept on the device. It saves p as extra state."""

    p: Tensor
    excess: Tensor

    def __init__(self, p: float) -> None:
        super().__init__()
        self.register_buffer("p", torch.tensor(float(p)), persistent=False)
        # The mean is above the target exactly when this sum of differences is positive.
        self.register_buffer("excess", torch.zeros([]))

    def get_extra_state(self) -> Tensor:
        return self.p.clone()

    def set_extra_state(self, state: Tensor) -> None:
        self.p.copy_(state)


class Steered(Augmentation):
    """An augmentation that hits each image with probability p.

    Args:
        target: The overfitting that p is steered to keep; null holds p to its setting.
        p: Where p starts. Without a target, this is its fixed value or its schedule.
        max_p: The most that steering raises p to; beyond 0.8, transforms leak into the images.
        adjust_kimg: How long steering would take to move p from 0 to 1.
        interval: How many steps pass between adjustments of p.
    """

    def __init__(
        self,
        *,
        target: Share | None = 0.6,
        p: Scheduled = 0,
        max_p: Annotated[float, Field(gt=0, le=1)] | None = 0.8,
        adjust_kimg: PositiveFloat = 500,
        interval: PositiveInt = 4,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if max(p.values.values() if isinstance(p, Schedule) else [p]) > 1:
            raise UserError(f"{name}'s p is a probability. Keep it between 0 and 1.")
        self.p, self.adaptive = p, target is not None
        self.max_p, self.adjust_kimg, self.interval = max_p, adjust_kimg, interval
        self.controller: Controller | None = None
        if target is None:
            return
        if isinstance(p, Schedule):
            raise UserError(f"{name}'s p cannot follow both a schedule and a target. Set target to null.")
        if max_p is not None and p > max_p:
            raise UserError(
                f"{name}'s p starts at {p}, above its max_p of {max_p}. "
                "Raise max_p, or set target to null to hold p there."
            )
        self.target, self.controller = target, Controller(p)

    def device_p(self, clock: Clock, like: Tensor) -> Tensor:
        return self.controller.p if self.controller else device_scalar(self.p, clock, like)

    def probability(self, clock: Clock) -> float:
        """Return p, rounded so that a float32 p at its cap equals the cap."""
        return round(self.controller.p.item(), 7) if self.controller else value_at(self.p, clock)

    def observe(self, overfitting: Tensor) -> None:
        if self.controller:
            self.controller.excess.add_(overfitting.detach() - self.target)

    def update(self, clock: Clock) -> None:
        if self.controller and (clock.steps + 1) % self.interval == 0:
            p, excess = self.controller.p, self.controller.excess
            step = self.interval * clock.batch / (1000 * self.adjust_kimg)
            p.add_(excess.nan_to_num().sign(), alpha=step).clamp_(0, self.max_p)
            excess.zero_()

    def hold(self, p: float) -> None:
        if self.controller:
            self.p, self.controller = p, None

    def report(self, clock: Clock) -> dict[str, float]:
        values = {"p": self.probability(clock)}
        if self.controller and self.max_p is not None:
            values["max_p"] = self.max_p
        return values
