"""The transforms in the paper's order, and the probability that gates them."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import (
    Augmentation,
    Clock,
    ImageSpec,
    Schedule,
    Scheduled,
    device_scalar,
    value_at,
)
from sgan_plugins.augmentations.ada.bands import SMALLEST_SIDE, amplify_bands
from sgan_plugins.augmentations.ada.color import transform_color
from sgan_plugins.augmentations.ada.controller import Controller
from sgan_plugins.augmentations.ada.corruptions import add_noise, cut_out
from sgan_plugins.augmentations.ada.draws import Draws
from sgan_plugins.augmentations.ada.geometry import transform_geometry
from sgan_plugins.augmentations.ada.transforms import BANDS, Preset, Transform, multipliers


class ADA(Augmentation):
    """Adaptive discriminator augmentation: each transform hits each image with probability p.

    Args:
        transforms: A preset, or a mapping from each transform in use to its multiplier of p.
        target: The overfitting that p is steered to keep; null holds p to its setting.
        p: Where p starts; without a target, its fixed value or schedule.
        max_p: The most that steering raises p to; beyond 0.8, transforms leak into the images.
        adjust_kimg: How long steering would take to move p from 0 to 1.
        interval: Steps between adjustments.
        filtered: Warp at twice the resolution, as the paper does; false is faster but blurs.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        transforms: Preset | dict[Transform, NonNegativeFloat] = "bgc",
        target: Annotated[float, Field(ge=0, le=1)] | None = 0.6,
        p: Scheduled = 0,
        max_p: Annotated[float, Field(gt=0, le=1)] | None = 0.8,
        adjust_kimg: PositiveFloat = 500,
        interval: PositiveInt = 4,
        filtered: bool = True,
    ) -> None:
        super().__init__()
        self.multipliers = multipliers(transforms)
        if self.multipliers.keys() & BANDS and min(spec.height, spec.width) < SMALLEST_SIDE:
            raise UserError(
                f"ADA's frequency bands need images of at least {SMALLEST_SIDE} px a side, "
                f"not {spec.height}×{spec.width}. Choose transforms without them, such as bgc."
            )
        if max(p.values.values() if isinstance(p, Schedule) else [p]) > 1:
            raise UserError("ADA's p is a probability. Keep it between 0 and 1.")
        self.p, self.filtered, self.adaptive = p, filtered, target is not None
        self.controller: Controller | None = None
        if target is None:
            return
        if isinstance(p, Schedule):
            raise UserError("ADA's p cannot follow both a schedule and a target. Set target to null.")
        if max_p is not None and p > max_p:
            raise UserError(
                f"ADA's p starts at {p}, above its max_p of {max_p}. "
                "Raise max_p, or set target to null to hold p there."
            )
        self.controller = Controller(
            p, target=target, max_p=max_p, adjust_kimg=adjust_kimg, interval=interval
        )

    def probability(self, clock: Clock) -> float:
        return self.controller.p.item() if self.controller else value_at(self.p, clock)

    def forward(self, images: Tensor, clock: Clock) -> Tensor:
        p = self.controller.p if self.controller else device_scalar(self.p, clock, images)
        return self.transform(images, Draws(images, p, self.multipliers))

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        images = transform_geometry(images, draws, self.filtered)
        images = transform_color(images, draws)
        images = amplify_bands(images, draws)
        images = add_noise(images, draws)
        return cut_out(images, draws)

    def observe(self, overfitting: Tensor) -> None:
        if self.controller:
            self.controller.observe(overfitting)

    def update(self, clock: Clock) -> None:
        if self.controller:
            self.controller.update(clock)

    def hold(self, p: float) -> None:
        if self.controller:
            self.p, self.controller = p, None

    def report(self, clock: Clock) -> dict[str, float]:
        values = {"p": round(self.probability(clock), 7)}  # so that a float32 at the cap equals it
        if self.controller and self.controller.max_p is not None:
            values["max_p"] = self.controller.max_p
        return values
