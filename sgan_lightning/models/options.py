"""The options of `generate`.

To add one, give `DrawOptions` a field and a line in `record`, and add its flag in `cli/drawing.py`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast, get_args

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.models.layers import Layers, parse_noise, rows_of
from sgan_lightning.models.space import Centre, LatentSpace
from sgan_lightning.nn import full_precision


@dataclass(frozen=True, kw_only=True)
class DrawOptions:
    """The options that decide an image, besides its seed and label.

    Args:
        psi: The truncation. Below 1 it pulls w towards the centre, which trades variety for quality.
        cutoff: Truncate only this many layers, counted from the coarsest.
        layers: Truncate only these layers, such as "coarse" or "0-3,6".
        centre: Which centre to truncate towards: cluster, class or saved.
        noise: Either const, random or none, or a list by layer such as "none,fine=random".
        translate: Shift the image by this many widths, in x and y. It needs a Fourier input.
        rotate: Turn the image by this many degrees. It needs a generator like StyleGAN3-R's.
    """

    psi: float = 1
    cutoff: int | None = None
    layers: Layers | None = None
    centre: Centre | None = None
    noise: str = "const"
    translate: tuple[float, float] = (0, 0)
    rotate: float = 0

    def checked(self, model: LatentSpace) -> "DrawOptions":
        """Return these options, or raise `UserError` if the model cannot honour them."""
        if not all(map(math.isfinite, (self.psi, *self.translate, self.rotate))):
            raise UserError("psi, translate and rotate must be finite numbers.")
        if self.cutoff is not None and self.cutoff < 0:
            raise UserError("The cutoff is a number of layers, from 0 up.")
        if self.cutoff is not None and self.layers is not None:
            raise UserError("The cutoff and the layers both choose what to truncate. Give one of them.")
        if self.centre not in (None, *get_args(Centre)):
            raise UserError(f"There is no centre '{self.centre}'. Choose cluster, class or saved.")
        if self.centre == "cluster" and not model.has_clusters:
            raise UserError("This model's W has no clusters. Truncate towards the centre class or saved.")
        if self.psi != 1 or self.layers is not None:
            rows_of(model.style_generator("truncation"), "all" if self.layers is None else self.layers)
        parse_noise(model.generator, self.noise)
        if any((*self.translate, self.rotate)) and getattr(model.generator, "input_transform", None) is None:
            raise UserError(
                "Translating and rotating need a Fourier input: StyleGAN3's, or generator.input=fourier."
            )
        # A kernel that is wider than a pixel stays upright while the input turns.
        if self.rotate and any(math.prod(weight.shape[2:]) > 1 for weight in model.generator.parameters()):
            raise UserError(
                "This model would give a broken image if rotated, because its kernels are wider than 1×1. "
                "Rotating needs a StyleGAN3-R model. This one can only be translated."
            )
        return self

    def record(self, model: LatentSpace) -> dict[str, str]:
        """Return the options that have an effect, as the text that a PNG keeps."""
        record: dict[str, Any] = {"psi": float(self.psi), "noise": self.noise}
        if self.psi != 1:
            record["cutoff"] = self.cutoff
            if self.layers is not None:
                record["layers"] = ",".join(map(str, rows_of(model.style_generator("psi"), self.layers)))
            if (centre := model.truncates_to(self.centre)) != "saved":
                record["centre"] = centre
        if any(self.translate):
            record["translate"] = ",".join(str(float(shift)) for shift in self.translate)
        record["rotate"] = float(self.rotate) or None
        return {key: str(value) for key, value in record.items() if value is not None}

    @torch.no_grad()
    def styles(self, model: LatentSpace, z: Tensor, labels: Tensor) -> Tensor | None:
        """Map z to truncated ws in full precision. Return None if the model has no W."""
        if not model.has_w:
            return None
        with full_precision():
            return model.styles(z, labels, self.psi, self.cutoff, layers=self.layers, centre=self.centre)

    @contextmanager
    def moving(self, model: LatentSpace) -> Iterator[None]:
        """Translate and rotate the model's images within the block."""
        if not any((*self.translate, self.rotate)):
            yield
            return
        transform, (x, y) = cast(Tensor, model.generator.input_transform), self.translate
        cos, sin = math.cos(math.radians(self.rotate)), math.sin(math.radians(self.rotate))
        before = transform.clone()
        transform.copy_(torch.tensor([[cos, sin, x], [-sin, cos, y], [0, 0, 1]]).inverse())
        try:
            yield
        finally:
            transform.copy_(before)
