"""The reference motions of images against which equivariance is measured (Karras et al., 2021, appendix E).

Each returns the moved images, and a mask [H, W] of the pixels that did not need anything beyond the border.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LOBES = 3  # of every Lanczos window
REACH = 2 * LOBES  # in pixels, of the rotation filter
OVERSAMPLING = 4


def rotation(angle: float) -> Tensor:
    """Return the 3×3 matrix that turns (x, y, 1) from x towards y."""
    cos, sin = math.cos(angle), math.sin(angle)
    return torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def translate(images: Tensor, x: float, y: float) -> tuple[Tensor, Tensor]:
    """Move right and down by any number of pixels: exactly if whole, else by Lanczos interpolation."""
    across, valid_columns = _shift_matrix(images.shape[3], x)
    down, valid_rows = _shift_matrix(images.shape[2], y)
    moved = down.to(images) @ images @ across.to(images).T
    return moved, (valid_rows[:, None] & valid_columns).to(images.device)


def _shift_matrix(size: int, shift: float) -> tuple[Tensor, Tensor]:
    sources = torch.arange(size, dtype=torch.float64) - shift
    offsets = sources[:, None] - torch.arange(size)
    if shift == round(shift):
        return (offsets == 0).double(), (sources >= 0) & (sources < size)
    taps = offsets.sinc() * (offsets / LOBES).sinc() * (offsets.abs() < LOBES)
    valid = (sources > LOBES - 1) & (sources < size - LOBES)
    return torch.where(valid[:, None], taps / taps.sum(1, keepdim=True), 0), valid


def rotate(images: Tensor, angle: float) -> tuple[Tensor, Tensor]:
    """Turn square images about their centre, keeping the frequencies that both orientations can hold."""
    count, channels, size, _ = images.shape
    taps = _shared_band(angle, OVERSAMPLING).to(images)
    fine = F.conv_transpose2d(images.reshape(-1, 1, size, size), taps[None, None], stride=OVERSAMPLING)
    centres = torch.arange(size) - (size - 1) / 2
    targets = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1)
    sources = (targets @ rotation(-angle)[:2, :2].T).to(images)
    grid = sources * OVERSAMPLING / (fine.shape[-1] / 2)
    turned = F.grid_sample(fine.transpose(0, 1), grid[None], align_corners=False)
    return turned.view(count, channels, size, size), sources.abs().amax(-1) < size / 2 - REACH


def pseudo_rotate(images: Tensor, angle: float) -> tuple[Tensor, Tensor]:
    """Remove from images that are already turned the frequencies that `rotate` removes."""
    size = images.shape[-1]
    taps = _shared_band(-angle, 1).to(images)
    filtered = F.conv2d(images.reshape(-1, 1, size, size), taps[None, None], padding="same")
    valid = torch.zeros(size, size, dtype=torch.bool, device=images.device)
    valid[REACH - 1 : 1 - REACH, REACH - 1 : 1 - REACH] = True
    return filtered.view(images.shape), valid


def _shared_band(angle: float, rate: int) -> Tensor:
    """Make a low-pass for the octagon that a square band and its rotation share, at `rate` taps a pixel.

    Convolving the two ideal filters intersects their bands; their windows are convolved likewise.
    """
    from scipy.signal import fftconvolve

    extent = 32 * rate  # the ideal filters decay slowly, so they are convolved far beyond the taps kept
    axis = np.arange(-extent, extent + 1) / rate
    upright = np.stack(np.meshgrid(axis, axis))
    turned = np.tensordot(rotation(angle)[:2, :2].numpy(), upright, 1)
    ideals = [np.sinc(points).prod(0) for points in (upright, turned)]
    windows = [(np.sinc(points / LOBES) * (abs(points) < LOBES)).prod(0) for points in (upright, turned)]
    kept = slice(extent - REACH * rate, extent + REACH * rate)
    taps = (fftconvolve(*ideals, "same") * fftconvolve(*windows, "same"))[kept, kept]
    # Each phase sums to 1, so that a flat image stays flat.
    phases = taps.reshape(2 * REACH, rate, 2 * REACH, rate)
    taps = (phases / phases.sum((0, 2), keepdims=True)).reshape(taps.shape)
    return torch.from_numpy(taps[1:, 1:])
