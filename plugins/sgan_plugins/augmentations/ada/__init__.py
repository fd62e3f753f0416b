"""Adaptive discriminator augmentation (Karras et al., 2020, "Training GANs with limited data").

The transforms run in the paper's order, and then any of Kornia's.
"""

from functools import partial
from typing import Any

import torch
from pydantic import JsonValue, NonNegativeFloat
from torch import Tensor, nn

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, ImageSpec
from sgan_plugins.augmentations.ada.appearance import (
    SMALLEST_SIDE,
    add_noise,
    amplify_bands,
    cut_out,
    transform_color,
)
from sgan_plugins.augmentations.ada.draws import BANDS, Draws, Preset, Transform, apply_to, multipliers
from sgan_plugins.augmentations.ada.geometry import transform_geometry
from sgan_plugins.augmentations.kornia_module import KorniaModule
from sgan_plugins.augmentations.steering import Steered


class ADA(Steered):
    """Adaptive discriminator augmentation: each transform hits each image with probability p.

    Args:
        transforms: Which transforms to use: a preset, a mapping from each to its factor on p, or null.
        kornia: Which classes of kornia.augmentation to steer as well, in order, each with its arguments.
        filtered: Warp at twice the resolution, as the paper does; false is faster but blurs.
    """

    replayable = True

    def __init__(
        self,
        spec: ImageSpec,
        *,
        transforms: Preset | dict[Transform, NonNegativeFloat] | None = "bgc",
        kornia: dict[str, dict[str, JsonValue] | None] | None = None,
        filtered: bool = True,
        **steering: Any,
    ) -> None:
        super().__init__(**steering)
        self.multipliers, self.filtered = multipliers(transforms), filtered
        self.kornia = nn.ModuleList(
            KorniaModule(spec, module=name, args=args)
            for name, args in (kornia or {}).items()
            if args is not None
        )
        self.replayable = not self.kornia  # Kornia's modules draw on the host
        if not self.multipliers and not self.kornia:
            raise UserError(
                "ADA's transforms are all off. A mapping replaces the preset, so list every transform to use."
            )
        if self.multipliers.keys() & BANDS and min(spec.height, spec.width) < SMALLEST_SIDE:
            raise UserError(
                f"ADA's frequency bands need images of at least {SMALLEST_SIDE} px a side, "
                f"not {spec.height}×{spec.width}. Choose transforms without them, such as bgc."
            )

    def forward(self, images: Tensor, clock: Clock) -> Tensor:
        p = self.device_p(clock, images)
        images = self.transform(images, Draws(images, p, self.multipliers))
        for module in self.kornia:
            chosen = torch.rand(len(images), device=images.device) < p
            images = apply_to(chosen, partial(module, clock=clock), images)
        return images

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        images = transform_geometry(images, draws, self.filtered)
        images = transform_color(images, draws)
        images = amplify_bands(images, draws)
        images = add_noise(images, draws)
        return cut_out(images, draws)
