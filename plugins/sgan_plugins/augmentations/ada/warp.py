"""One Kornia warp for all of the geometry, between the paper's up- and downsampling (its appendix B.1)."""

import numpy as np
import torch
import torch.nn.functional as F
from kornia.geometry.transform import remap
from torch import Tensor

from sgan_lightning.nn import use_reference
from sgan_plugins.augmentations.ada.draws import apply_to, send
from sgan_plugins.augmentations.ada.supersampling import (
    SYM6,
    Margins,
    doubling,
    halving,
    is_untiled,
    pad_and_upsample,
    valid_downsample,
)
from sgan_plugins.augmentations.sampling import twice_differentiable_sampling

REACH = len(SYM6) // 2  # of the two filters together, in pixels


def margins(to_source: np.ndarray, size: np.ndarray) -> Margins:
    """How far to reflect the sources so that every result is covered, though never more than once."""
    half = (size - 1) / 2
    corners = np.array([[-1, 1, -1, 1], [-1, -1, 1, 1]]) * half[:, None]
    reached = to_source[:, :2, :2] @ corners + to_source[:, :2, 2:]
    beyond = np.stack([-reached.min((0, 2)), reached.max((0, 2))]) - half
    # Without the rounding, the 1e-16 of a quarter turn's cosine could cost a whole pixel.
    pixels = np.ceil(np.clip(beyond.round(6) + REACH, 0, size - 1))
    return Margins(*pixels.T.astype(int).flatten().tolist())


def filtered_warp(images: Tensor, to_source: np.ndarray, padding: Margins) -> Tensor:
    """Warp at twice the resolution, which keeps the high frequencies that bilinear sampling would blur."""
    height, width = images.shape[2:]
    centre = np.array([width - 1 + 2 * padding.left, height - 1 + 2 * padding.top])
    canvas = pad_and_upsample(images, padding)
    return valid_downsample(_sample(canvas, 2 * to_source, centre, _steps(width), _steps(height), "zeros"))


def is_separable(to_source: np.ndarray, images: Tensor) -> np.ndarray:
    """Which images are turned by whole quarters at most, so that `separable_warp` can take them.

    None on a GPU, where the extra launches would cost more than the arithmetic saved.
    """
    straight, crossed = (_is_diagonal(to_source[:, :2, axes]) for axes in ([0, 1], [1, 0]))
    worthwhile = images.is_cpu and is_untiled(images) and not use_reference()
    return worthwhile & (straight | (crossed & (images.shape[2] == images.shape[3])))


def separable_warp(images: Tensor, to_source: np.ndarray, padding: Margins) -> Tensor:
    """`filtered_warp` where rows stay rows or become columns: all of it is then one matrix for each axis."""
    height, width = images.shape[2:]
    crossed = ~_is_diagonal(to_source)
    scales = np.where(crossed[:, None], to_source[:, [0, 1], [1, 0]], to_source[:, [0, 1], [0, 1]])
    columns = _axis_warps(width, *padding[:2], scales[:, 0], to_source[:, 0, 2], images)
    rows = _axis_warps(height, *padding[2:], scales[:, 1], to_source[:, 1, 2], images)
    return apply_to(crossed, rows[:, None] @ images @ columns[:, None].mT, lambda x: x.mT)


def _is_diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.abs(matrices[:, 0, 1]) + np.abs(matrices[:, 1, 0]) < 1e-12  # a quarter turn's cosine is not 0


def _axis_warps(
    size: int, before: int, after: int, scales: np.ndarray, shifts: np.ndarray, like: Tensor
) -> Tensor:
    """[N, size, size]: reflect, double, interpolate at scale · x + shift, and halve."""
    canvas = F.pad(doubling(size, before, after, like), (0, 0, 1, 2))  # zeros lie beyond it
    places = size + 2 * (before + scales[:, None] * _steps(size) + shifts[:, None])
    below, fraction = np.divmod(places.clip(0, len(canvas) - 2), 1)
    index = torch.from_numpy(below).long()
    sampled = F.embedding(index, canvas).lerp(F.embedding(index + 1, canvas), send(fraction, like)[..., None])
    return halving(size, like.dtype, like.device) @ sampled


def _steps(side: int) -> np.ndarray:
    """Half pixels over the result and over the margin that downsampling takes away."""
    return (np.arange(2 * side + 10) - side - 4) / 2


def plain_warp(images: Tensor, to_source: np.ndarray) -> Tensor:
    height, width = images.shape[2:]
    centre = np.array([width - 1, height - 1]) / 2
    xs, ys = np.arange(width) - centre[0], np.arange(height) - centre[1]
    return _sample(images, to_source, centre, xs, ys, "reflection")


def _sample(
    canvas: Tensor, matrix: np.ndarray, centre: np.ndarray, xs: np.ndarray, ys: np.ndarray, outside: str
) -> Tensor:
    """Interpolate the canvas at the index centre + matrix · (x, y, 1), for each x and y.

    Kornia's `warp_affine` would spend dozens of small device operations on the grid; here it takes one.
    """
    last = np.array([canvas.shape[3], canvas.shape[2]]) - 1
    unit = 2 / last.clip(1)  # Kornia's coordinates span [-1, 1]
    per_x, per_y, origin = (matrix[:, :2] * unit[:, None]).T[..., None]
    across = send(per_x * xs + origin + (centre * unit - 1)[:, None, None], canvas)
    map_x, map_y = across[:, :, None, :] + send(per_y * ys, canvas)[:, :, :, None]
    with twice_differentiable_sampling():
        return remap(
            canvas, map_x, map_y, padding_mode=outside, align_corners=True, normalized_coordinates=True
        )
