"""The transforms that move no pixel: colour, frequency bands, noise and cutout. Nothing is clipped."""

from functools import cache

import numpy as np
import torch
from kornia.enhance import adjust_brightness
from kornia.filters import filter2d_separable
from torch import Tensor

from sgan_plugins.augmentations.ada.draws import BANDS, COLOR, Draws, apply_to

EXPECTED_POWER = np.array([10, 1, 1, 1]) / 13  # of a 1/f spectrum
SMALLEST_SIDE = 22  # that the filter's 21 pixels of reflection fit in


def transform_color(images: Tensor, draws: Draws) -> Tensor:
    """Apply the five colour transforms. A fourth channel is alpha, and with one or two each is a grey."""
    if not draws.uses(COLOR):
        return images
    if images.shape[1] == 4:
        return torch.cat([transform_color(images[:, :3], draws), images[:, 3:]], 1)
    images = adjust_brightness(images, draws["brightness"][0], clip_output=False)
    # Kornia's contrast reads its factor on the host, and its hue and saturation work in HSV and clip.
    contrast = draws["contrast"].exp2()
    luma = contrast * (1 - 2 * draws["lumaflip"])
    if images.shape[1] != 3:
        return images * luma.view(-1, 1, 1, 1)
    hue, chroma = draws["hue"], contrast * draws["saturation"].exp2()
    gains = torch.cat([luma, chroma * hue.cos(), chroma * hue.sin()])
    matrix = (gains[..., None, None] * _projections(images.dtype, images.device)).sum(0)
    return torch.bmm(matrix, images.flatten(2)).view(images.shape)


@cache
@torch.inference_mode(False)
def _projections(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the matrices for a colour's grey part, the rest, and the rest turned a quarter about grey."""
    luma = torch.full((3, 3), 1 / 3, dtype=dtype)
    turned = torch.tensor([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], dtype=dtype) / 3**0.5
    return torch.stack([luma, torch.eye(3) - luma, turned])[:, None].to(device)


def amplify_bands(images: Tensor, draws: Draws) -> Tensor:
    """Give four octaves of frequency random gains (appendix B.2). Too small an image passes unchanged."""
    if not draws.uses(BANDS) or min(images.shape[2:]) < SMALLEST_SIDE:
        return images
    octaves = torch.cat([draws[band] for band in BANDS]).T
    power, bank = _tables(images.dtype, images.device)
    gains = octaves.exp2()
    # Each band's gain comes with a correction of all four that restores the expected power.
    gains = gains * (1 + power * (gains**2 - 1)).prod(1, keepdim=True).rsqrt()
    return apply_to(octaves.any(1), _filter, images, (gains[..., None] * bank).sum(1))


def _filter(images: Tensor, taps: Tensor) -> Tensor:
    return filter2d_separable(images, taps, taps, border_type="reflect")


@cache
@torch.inference_mode(False)
def _tables(dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    return [torch.tensor(table, dtype=dtype, device=device) for table in (EXPECTED_POWER, filter_bank())]


def filter_bank() -> np.ndarray:
    """Return the bands' filters [4, 43], lowest first. They are sym2 wavelets that sum to an impulse."""
    lowpass = np.array([-1, 0, 9, 16, 9, 0, -1]) / 32  # half of sym2's autocorrelation
    highpass = np.array([1, 0, -9, 16, -9, 0, 1]) / 32
    bank = [np.ones(1)]
    for _ in BANDS[1:]:
        # Zeros between the taps move every band down an octave, which makes room for a new one.
        bank = [np.convolve(np.kron(taps, [1, 0])[:-1], lowpass) for taps in bank]
        bank.append(np.pad(highpass, (len(bank[0]) - len(highpass)) // 2))
    return np.stack(bank)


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
