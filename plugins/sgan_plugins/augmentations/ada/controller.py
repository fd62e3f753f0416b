"""Steers p so that the discriminator's overfitting stays at a target (the paper's section 3)."""

import torch
from torch import Tensor, nn

from sgan_lightning.interfaces import Clock


class Controller(nn.Module):
    """Works on the device alone. p is saved as extra state."""

    p: Tensor
    excess: Tensor

    def __init__(
        self, p: float, *, target: float, max_p: float | None, adjust_kimg: float, interval: int
    ) -> None:
        super().__init__()
        self.target, self.max_p, self.adjust_kimg, self.interval = target, max_p, adjust_kimg, interval
        self.register_buffer("p", torch.tensor(float(p)), persistent=False)
        # The mean is above the target exactly when this sum of differences is positive.
        self.register_buffer("excess", torch.zeros([]))

    def observe(self, overfitting: Tensor) -> None:
        self.excess.add_(overfitting.detach() - self.target)

    def update(self, clock: Clock) -> None:
        if (clock.steps + 1) % self.interval:
            return
        step = self.interval * clock.batch / (1000 * self.adjust_kimg)
        self.p.add_(self.excess.nan_to_num().sign(), alpha=step).clamp_(0, self.max_p)
        self.excess.zero_()

    def get_extra_state(self) -> Tensor:
        return self.p.clone()

    def set_extra_state(self, state: Tensor) -> None:
        self.p.copy_(state)
