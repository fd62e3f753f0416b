"""Zero-centred gradient penalties (Mescheder et al., 2018): R1, taken on other images."""

from typing import Annotated

from pydantic import PositiveInt

from sgan_lightning.interfaces import Derived, Scheduled
from sgan_plugins.regularizers.r1 import R1, Gamma
from sgan_r3gan.schedules import fitted_gamma


class R2(R1):
    """γ/2 · ‖∇D‖² on fakes, taken before augmentation."""

    input_gradients = ("fakes",)
    replayable = True

    def __init__(self, *, gamma: Gamma = 10, interval: PositiveInt = 1) -> None:
        super().__init__(gamma=gamma, interval=interval)


class R1R2(R1):
    """γ/2 · ‖∇D‖² on both reals and fakes, under one γ: what makes the relativistic loss converge.

    Args:
        gamma: How strongly both penalties count. By default it starts at 2 · (pixels / 64²)^1.5 and falls
            to a tenth over 20,000 kimg. It is worth a sweep.
    """

    input_gradients = ("reals", "fakes")
    replayable = True

    def __init__(
        self, *, gamma: Annotated[Scheduled, Derived(fitted_gamma)] = 2, interval: PositiveInt = 1
    ) -> None:
        super().__init__(gamma=gamma, interval=interval)
