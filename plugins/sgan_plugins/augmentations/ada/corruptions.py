"""Additive noise and cutout."""

import torch
from torch import Tensor

from sgan_plugins.augmentations.ada.draws import Draws


def add_noise(images: Tensor, draws: Draws) -> Tensor:
    if "noise" not in draws.multipliers:  # drawn even while p is 0, so that no shortcut changes later draws
        return images
    return torch.addcmul(images, draws.white_noise(images), draws["noise"].abs().view(-1, 1, 1, 1))


def cut_out(images: Tensor, draws: Draws) -> Tensor:
    """Zero a rectangle of half the image's size, which may hang over its edge."""
    if not draws.uses(["cutout"]):
        return images
    reach, *centre = draws["cutout"][..., None].unbind()
    rows, columns = (
        (torch.arange(0.5, side, dtype=images.dtype, device=images.device) / side - middle).abs() >= reach
        for side, middle in zip(images.shape[2:], centre, strict=True)
    )
    return images * (rows[:, None, :, None] | columns[:, None, None, :])
