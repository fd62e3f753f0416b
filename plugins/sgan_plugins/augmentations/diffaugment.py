"""Differentiable augmentation (Zhao et al., 2020): colour, translation and cutout on every image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.interfaces import Augmentation, Clock, Share


class DiffAugment(Augmentation):
    """Colour, translation and cutout, at a fixed strength.

    Args:
        color: Whether to vary brightness, saturation and contrast.
        translation: The largest shift, as a share of the side; 0 turns it off.
        cutout: The side of the zeroed rectangle, as a share of the image's; 0 turns it off.
    """

    replayable = True

    def __init__(self, *, color: bool = True, translation: Share = 0.125, cutout: Share = 0.5) -> None:
        super().__init__()
        self.color, self.translation, self.cutout = color, translation, cutout

    def forward(self, images: Tensor, clock: Clock) -> Tensor:
        if self.color:
            images = jitter_color(images)
        if self.translation:
            images = translate(images, self.translation)
        return cut_out(images, self.cutout) if self.cutout else images


def jitter_color(images: Tensor, draws: Tensor | None = None) -> Tensor:
    """Vary brightness by U(-½, ½), saturation by U(0, 2) and contrast by U(½, 1½). Alpha is left alone."""
    if images.shape[1] == 4:
        return torch.cat([jitter_color(images[:, :3], draws), images[:, 3:]], 1)
    if draws is None:
        draws = torch.rand(3, len(images), dtype=images.dtype, device=images.device)
    brightness, saturation, contrast = draws[:, :, None, None, None]
    # Saturation scales about each pixel's grey and contrast about their mean, and neither moves that mean.
    grey = images.mean(1, keepdim=True)
    new_grey = grey.mean((2, 3), keepdim=True).lerp(grey, contrast + 0.5) + (brightness - 0.5)
    return torch.addcmul(new_grey, images - grey, 2 * saturation * (contrast + 0.5))


def translate(images: Tensor, share: float) -> Tensor:
    """Shift by whole pixels, with zeros behind."""
    count, channels, height, width = images.shape
    rows, columns = (_shifted(images, side, _pixels(share, side)) for side in (height, width))
    index = (rows[:, :, None] * (width + 2) + columns[:, None, :]).view(count, 1, -1)
    framed = F.pad(images, (1, 1, 1, 1)).flatten(2)
    return framed.gather(2, index.expand(-1, channels, -1)).view(images.shape)


def cut_out(images: Tensor, share: float) -> Tensor:
    """Zero a rectangle that is centred anywhere in the image, so it may hang over the edge."""
    rows, columns = (_spared(images, side, _pixels(share, side)) for side in images.shape[2:])
    return images * (rows[:, None, :, None] | columns[:, None, None, :])


def _shifted(images: Tensor, side: int, limit: int) -> Tensor:
    """Draw shifted indices [N, side] into an axis that has one zero at each end."""
    shift = torch.randint(-limit, limit + 1, (len(images), 1), device=images.device)
    return (torch.arange(1, side + 1, device=images.device) + shift).clamp(0, side + 1)


def _spared(images: Tensor, side: int, length: int) -> Tensor:
    """Draw masks [N, side] that are false along a run of `length`. An even run is centred on a pixel edge."""
    centre = torch.randint(side + 1 - length % 2, (len(images), 1), device=images.device)
    along = torch.arange(side, device=images.device) - centre + length // 2
    return (along < 0) | (along >= length)


def _pixels(share: float, side: int) -> int:
    return int(share * side + 0.5)
