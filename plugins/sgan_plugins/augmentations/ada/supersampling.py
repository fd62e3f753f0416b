"""Doubling and halving images through the sym6 low-pass filter, as products with banded matrices.

The padding and the number of images change with every call, and a convolution is planned afresh for
each new shape, which a product is not. A small image takes one matrix for each axis, with the
reflection folded in. In a large one that matrix would be nearly all zeros, so it is taken tile by tile.
"""

from functools import cache, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.nn import fir, upsample, use_reference
from sgan_plugins.augmentations.sampling import apply_linear

# Daubechies' least asymmetric wavelet with six vanishing moments, scaled to sum 1.
SYM6 = (
    0.0108923493,
    0.0024683059,
    -0.0834316015,
    -0.0341615602,
    0.3472289443,
    0.5569463968,
    0.2389521748,
    -0.0513624810,
    -0.0148918740,
    0.0316252783,
    0.0012499610,
    -0.0055159335,
)
LARGEST_UNTILED = 64
TILE = 16  # pixels at the lower resolution


class Margins(NamedTuple):
    left: int
    right: int
    top: int
    bottom: int


def is_untiled(images: Tensor) -> bool:
    return max(images.shape[2:]) <= LARGEST_UNTILED


def reflect_and_double(images: Tensor, margins: Margins) -> Tensor:
    """Reflect without repeating the edge, then double the resolution."""
    if use_reference():
        return upsample(F.pad(images, margins, mode="reflect"), images.new_tensor(SYM6))
    if not is_untiled(images):
        return double(F.pad(images, margins, mode="reflect"))
    rows, columns = (
        doubling(side, images.dtype, images.device)[2 * (side - before) - 1 : 2 * (2 * side + after) - 1]
        for side, (before, after) in zip(images.shape[2:], (margins[2:], margins[:2]), strict=True)
    )
    return rows @ (images @ columns.T)


def double(images: Tensor) -> Tensor:
    return apply_linear(images, *(partial(tiled, trim=5, gain=2) for tiled in (_double_tiles, _halve_tiles)))


def halve(images: Tensor) -> Tensor:
    """Filter and halve an image, from 2n + 10 samples a side to n."""
    if use_reference():
        return fir(images, images.new_tensor(SYM6[::-1]), down=2)
    height, width = (side // 2 - 5 for side in images.shape[2:])
    if max(height, width) <= LARGEST_UNTILED:
        rows, columns = (halving(side, images.dtype, images.device) for side in (height, width))
        return rows @ (images @ columns.T)
    return apply_linear(images, _halve_tiles, _double_tiles)


@cache
@torch.inference_mode(False)  # or a later backward pass could not use the cached matrix
def halving(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the matrix [size, 2·size + 10] that halves an axis. Its transpose doubles one."""
    first = F.pad(torch.tensor(SYM6, dtype=dtype), (0, 2 * size - 2))
    return torch.stack([first.roll(2 * row) for row in range(size)]).to(device)


@cache
@torch.inference_mode(False)
def doubling(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the matrix that reflects an axis at both ends and doubles it, between rows of zeros."""
    same = torch.eye(size, dtype=dtype, device="cpu")
    reflected = torch.cat([same[1:].flip(0), same, same[:-1].flip(0)])
    taps = 2 * torch.tensor([[SYM6]], dtype=dtype, device="cpu")
    doubled = F.conv_transpose1d(reflected.T[:, None], taps, stride=2, padding=5)[:, 0].T
    return F.pad(doubled, (0, 0, 1, 2)).contiguous().to(device)


def _halve_tiles(images: Tensor, trim: int = 0, gain: float = 1) -> Tensor:
    """Halve tile by tile, from 2n + 10 - 2·trim samples a side to n."""
    matrix = gain * halving(TILE, images.dtype, images.device)
    return _tiled(images, matrix, 2 * TILE, trim, [side // 2 - 5 + trim for side in images.shape[2:]])


def _double_tiles(images: Tensor, trim: int = 0, gain: float = 1) -> Tensor:
    """Double tile by tile. This is the adjoint of `_halve_tiles`."""
    lead = (len(SYM6) - 1 - trim) // 2  # earlier samples that reach a tile
    matrix = gain * halving(TILE + 6, images.dtype, images.device).T.narrow(0, 2 * lead + trim, 2 * TILE)
    return _tiled(images, matrix, TILE, lead, [2 * (side + 5 - trim) for side in images.shape[2:]])


def _tiled(images: Tensor, matrix: Tensor, step: int, lead: int, size: list[int]) -> Tensor:
    """Along each axis, multiply windows `step` apart by `matrix`, starting `lead` zeros early."""
    tile, window = matrix.shape
    below, right = (
        (new - 1) // tile * step + window - lead - old
        for old, new in zip(images.shape[2:], size, strict=True)
    )
    if lead or below or right:
        images = F.pad(images, (lead, right, lead, below))
    images = (images.unfold(3, window, step).contiguous() @ matrix.T).flatten(3)
    images = (matrix @ images.unfold(2, window, step).mT).flatten(2, 3)
    return images[:, :, : size[0], : size[1]]
