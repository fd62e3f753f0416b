"""Random gains for four octaves of frequency, applied as one separable filter (the paper's appendix B.2)."""

from functools import cache

import numpy as np
import torch
from kornia.filters import filter2d_separable
from torch import Tensor

from sgan_plugins.augmentations.ada.draws import Draws, apply_to
from sgan_plugins.augmentations.ada.transforms import BANDS

EXPECTED_POWER = np.array([10, 1, 1, 1]) / 13  # of a 1/f spectrum
SMALLEST_SIDE = 22  # that the filter's 21 pixels of reflection fit in


def amplify_bands(images: Tensor, draws: Draws) -> Tensor:
    """Smaller images, which a growing network starts with, pass unchanged."""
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
    """[4, 43], lowest band first: an undecimated sym2 wavelet bank, which sums to a unit impulse."""
    lowpass = np.array([-1, 0, 9, 16, 9, 0, -1]) / 32  # half of sym2's autocorrelation
    highpass = np.array([1, 0, -9, 16, -9, 0, 1]) / 32
    bank = [np.ones(1)]
    for _ in BANDS[1:]:
        # Zeros between the taps move every band down an octave, which makes room for a new one.
        bank = [np.convolve(np.kron(taps, [1, 0])[:-1], lowpass) for taps in bank]
        bank.append(np.pad(highpass, (len(bank[0]) - len(highpass)) // 2))
    return np.stack(bank)
