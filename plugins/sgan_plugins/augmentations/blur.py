"""A blur that fades out as training begins (Karras et al., 2021)."""

from typing import Annotated

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from sgan_lightning.interfaces import Augmentation, Clock, Derived, device_scalar, guarded


class FadingBlur(Augmentation):
    """Keeps the discriminator from fixing on high frequencies early on.

    Args:
        sigma: How wide the blur starts, in pixels. Its taps are 2^-(i/sigma)², narrower than a Gaussian's.
        fade_kimg: How long sigma takes to fall linearly to 0.
        each_stage: Start again whenever the resolution grows.
    """

    replayable = True
    runs_early = True  # otherwise it would blur the noise, cutouts and edges that the others add

    def __init__(
        self,
        *,
        sigma: NonNegativeFloat = 10,
        fade_kimg: Annotated[PositiveFloat, Derived(lambda spec, batch: 200 * batch / 32)] = 200,
        each_stage: bool = False,
    ) -> None:
        super().__init__()
        self.sigma, self.fade_kimg, self.each_stage = sigma, fade_kimg, each_stage

    def sigma_at(self, clock: Clock) -> float:
        kimg = min(clock.kimg, clock.stage_kimg) if self.each_stage else clock.kimg
        return self.sigma * max(1 - kimg / self.fade_kimg, 0)

    def radius_at(self, clock: Clock) -> int:
        return int(3 * self.sigma_at(clock))

    def forward(self, images: Tensor, clock: Clock) -> Tensor:
        if guarded(lambda now: self.radius_at(now) == 0, clock):
            return images
        sigma, radius = (device_scalar(read, clock, images) for read in (self.sigma_at, self.radius_at))

        def taps(offsets: Tensor) -> Tensor:
            return torch.exp2(-((offsets / sigma) ** 2)) * (offsets.abs() <= radius)

        # As banded matrices, whose shapes stay the same while the radius shrinks.
        widest = int(3 * self.sigma)
        total = taps(torch.arange(-widest, widest + 1, device=images.device)).sum()
        axes = (torch.arange(side, device=images.device) for side in images.shape[2:])
        rows, columns = (taps(axis[:, None] - axis).to(images.dtype) / total for axis in axes)
        return rows @ (images @ columns)

    def report(self, clock: Clock) -> dict[str, float]:
        return {"sigma": self.sigma_at(clock)}
