"""The part of an image that a drag may change."""

from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.archive import check_file
from sgan_lightning.models import Model
from sgan_lightning.models.limits import damage_reported

Mask: TypeAlias = str | Path | Image.Image | Tensor | np.ndarray


def read_mask(model: Model, mask: Mask) -> Tensor:
    """bool [H, W]: where it is light, or where it is painted if the rest is transparent. Any size will do."""
    height, width = model.spec.height, model.spec.width
    if isinstance(mask, str | Path):
        check_file(path := user_path(mask))
        with damage_reported(path), Image.open(path) as picture:
            mask = ImageOps.exif_transpose(picture)
    values = torch.as_tensor(_painted(mask) if isinstance(mask, Image.Image) else mask).float().cpu()
    if values.ndim != 2 or abs(values.shape[1] * height - values.shape[0] * width) > max(height, width):
        raise UserError(
            f"The mask has the shape {list(values.shape)}. It needs the proportions of [{height}, {width}]."
        )
    values = torch.nn.functional.adaptive_avg_pool2d(values[None], (height, width))[0]
    if values.max() <= 0:
        raise UserError("The mask is all black. Paint in white what may change.")
    return (values > values.max() / 2).to(model.device)


def _painted(picture: Image.Image) -> np.ndarray:
    if picture.has_transparency_data:
        alpha = np.array(picture.convert("RGBA"))[..., 3]
        if alpha.min() < alpha.max():
            return alpha
    return np.array(picture.convert("F"))
