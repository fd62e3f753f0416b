"""One projected image."""

from dataclasses import dataclass, field
from typing import Self

import torch
from PIL import Image
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.evaluation.lpips import LPIPS
from sgan_lightning.latent.latents import Latents, render
from sgan_lightning.latent.projection.attribution import Verdict
from sgan_lightning.latent.projection.likeness import Likeness, psnr
from sgan_lightning.models import Model
from sgan_lightning.nn import full_precision


@dataclass(frozen=True, eq=False)
class Projection:
    """`render(model, latent)` gives `pixels` exactly, and the errors are those of `pixels`."""

    name: str
    model: Model = field(repr=False)  # after pivotal tuning, the tuned one
    latent: Latents = field(repr=False)
    target: Tensor = field(repr=False)  # uint8 [C, H, W]
    pixels: Tensor = field(repr=False)
    psnr: float
    lpips: float
    verdict: Verdict | None = None

    @classmethod
    def of(cls, name: str, model: Model, latent: Latents, target: Tensor, lpips: LPIPS) -> Self:
        pixels = render(model, latent)[0]
        wanted, drawn = (images.to_float(each[None]).to(model.device) for each in (target, pixels))
        with full_precision():
            distance = float(Likeness(lpips, wanted).lpips(drawn))
        return cls(name, model, latent, target, pixels, psnr(pixels, target), distance)

    @property
    def label(self) -> str | None:
        (labels,) = self.latent.labels
        if not len(labels):
            return None
        is_class = self.model.label_sample is None and labels.count_nonzero() == labels.sum() == 1
        return self.model.label_name(int(labels.argmax()) if is_class else tuple(labels.tolist()))

    def picture(self) -> Image.Image:
        """The target, and beside it the reconstruction."""
        return images.to_picture(images.grid(torch.stack([self.target, self.pixels]), 2))

    def _repr_png_(self) -> bytes | None:
        return self.picture()._repr_png_()
