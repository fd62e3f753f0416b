"""Pixel blitting and the general geometric transforms, as one warp of each image (the paper's appendix B.1).

Coordinates are in pixels from the image's centre, x to the right and y down. A matrix [N, 2, 3] takes a point
of the result back to the source, so the inverses of the transforms are multiplied in their order. The source
is reflected once on every side, with zeros beyond.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from kornia.geometry.conversions import angle_to_rotation_matrix
from kornia.geometry.transform import remap
from torch import Tensor

from sgan_lightning.interfaces import host_sync_is_free
from sgan_lightning.nn import use_reference
from sgan_plugins.augmentations.ada.draws import BLIT, GEOMETRIC, Draws, apply_to
from sgan_plugins.augmentations.ada.supersampling import (
    Margins,
    double,
    doubling,
    halve,
    halving,
    is_untiled,
    reflect_and_double,
)
from sgan_plugins.augmentations.sampling import twice_differentiable_sampling

LARGEST_UPRIGHT = 256  # beyond this side, a CPU samples faster than it multiplies by dense matrices
REACH = 4  # pixels to either side that a sample of the doubled image depends on


def transform_geometry(images: Tensor, draws: Draws, filtered: bool) -> Tensor:
    if not draws.uses(BLIT + GEOMETRIC):
        return images
    to_source = compose_geometry(draws)
    warp = filtered_warp if filtered else plain_warp
    height, width = images.shape[2:]
    dense = (
        filtered
        and not use_reference()
        and not (host_sync_is_free(images) and max(height, width) > LARGEST_UPRIGHT)
    )
    if dense and not draws.uses(["rotate", "rotate90"]):
        warp, dense = upright_warp, False
    if not host_sync_is_free(images):
        return warp(images, to_source)

    # sym6 is orthogonal: going up and down through it returns an unmoved image to within rounding.
    moved = (to_source != torch.eye(2, 3)).flatten(1).any(1)
    if dense:
        swapped = to_source[:, :, [1, 0, 2]]
        upright = moved & is_upright(to_source)
        sideways = is_upright(swapped) & (height == width)
        images = apply_to(upright, upright_warp, images, to_source)
        images = apply_to(sideways, lambda x, matrix: upright_warp(x, matrix).mT, images, swapped)
        moved &= ~(upright | sideways)
    return apply_to(moved, warp, images, to_source)


def compose_geometry(draws: Draws) -> Tensor:
    """Multiply each image's geometric transforms into one matrix [N, 2, 3]."""
    (xflip,), (scale,), (aniso,) = (draws[name].unbind() for name in ("xflip", "scale", "aniso"))
    degrees = torch.cat([90 * draws["rotate90"], draws["rotate"]])
    quarters, before, after = angle_to_rotation_matrix(-degrees).unbind()
    quarters[:, 0] *= 1 - 2 * xflip[:, None]
    stretch = torch.stack([-aniso - scale, aniso - scale], 1).exp2()
    linear = _product(_product(quarters, before) * stretch[:, None], after)
    shift = (quarters * draws["xint"].T[:, None] + linear * draws["xfrac"].T[:, None]).sum(2, keepdim=True)
    return torch.cat([linear, -shift], 2)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply matrices without `@`, which TF32 would round enough to move pixels."""
    return (a[..., None] * b[:, None]).sum(2)


def filtered_warp(images: Tensor, to_source: Tensor) -> Tensor:
    """Warp at twice the resolution, which keeps the high frequencies that bilinear sampling would blur."""
    height, width = images.shape[2:]
    whole = Margins(width - 1, width - 1, height - 1, height - 1)
    margins = _needed(to_source, whole) if host_sync_is_free(images) else whole
    centre = (width - 1 + 2 * margins.left, height - 1 + 2 * margins.top)
    x, y = _coordinates(2 * to_source, centre, _steps(width, images), _steps(height, images))
    if host_sync_is_free(images) or use_reference() or is_untiled(images) or min(height, width) <= 4 * REACH:
        canvas = reflect_and_double(images, margins)
    else:
        canvas = double(_reflect_folded(_reflect_folded(images, 3), 2))
        x, y = _fold(x, width), _fold(y, height)
    return halve(_sample(canvas, x, y, "zeros"))


def plain_warp(images: Tensor, to_source: Tensor) -> Tensor:
    height, width = images.shape[2:]
    xs, ys = (_centred(side, images) for side in (width, height))
    return _sample(
        images, *_coordinates(to_source, ((width - 1) / 2, (height - 1) / 2), xs, ys), "reflection"
    )


def is_upright(to_source: Tensor) -> Tensor:
    """Say which matrices keep rows as rows. A quarter turn's cosine is not quite 0."""
    return to_source[:, 0, 1].abs() + to_source[:, 1, 0].abs() < 1e-6


def upright_warp(images: Tensor, to_source: Tensor) -> Tensor:
    """Do `filtered_warp` where rows stay rows, as one product with a matrix for each axis."""
    height, width = images.shape[2:]
    scales, shifts = to_source.diagonal(dim1=1, dim2=2).T, to_source[:, :, 2].T
    if height == width:
        columns, rows = _axis_warps(width, scales, shifts).unbind()
    else:
        columns, rows = map(_axis_warps, (width, height), scales, shifts)
    return rows[:, None] @ images @ columns[:, None].mT


def _axis_warps(side: int, scales: Tensor, shifts: Tensor) -> Tensor:
    """Make matrices [..., side, side] that reflect, double, interpolate at scale · x + shift, and halve."""
    canvas = doubling(side, scales.dtype, scales.device)
    coordinates = torch.addcmul(shifts[..., None], scales[..., None], _steps(side, scales))
    coordinates = (2 * coordinates + (3 * side - 2)).clamp(0, len(canvas) - 2)
    index = coordinates.long()
    sampled = F.embedding(index, canvas).lerp_(F.embedding(index + 1, canvas), coordinates.frac()[..., None])
    return halving(side, scales.dtype, scales.device) @ sampled


def _needed(to_source: Tensor, whole: Margins) -> Margins:
    """Return how much of each reflection the results depend on."""
    half = to_source.new_tensor([whole.left, whole.top]) / 2
    radius, shift = (to_source[:, :, :2].abs() * (half + 3)).sum(2), to_source[:, :, 2]
    beyond = torch.stack([radius - shift, radius + shift], 2).amax(0) - half[:, None]
    pixels = (math.ceil(distance) + REACH for distance in beyond.flatten().tolist())
    return Margins(*(min(max(margin, 0), most) for margin, most in zip(pixels, whole, strict=True)))


def _reflect_folded(images: Tensor, dim: int) -> Tensor:
    """Add both reflections along an axis, less the middle of the second, which repeats the first."""
    side, end = images.shape[dim], 2 * REACH
    mirror = images.flip(dim)
    ends = mirror.narrow(dim, 1, end), mirror.narrow(dim, side - end, end)
    return torch.cat([mirror.narrow(dim, 0, side - 1), images, *ends], dim)


def _fold(coordinates: Tensor, side: int) -> Tensor:
    """Move indices of the whole doubled canvas to the same values in the folded one, in place."""
    period, left_out = 2 * (side - 1), side - 1 - 4 * REACH
    repeated, last = coordinates >= 2 * (2 * side - 1 + REACH), coordinates >= 2 * (3 * side - 2 - REACH)
    return coordinates.add_(repeated, alpha=-2 * period).add_(last, alpha=2 * (period - left_out))


def _steps(side: int, like: Tensor) -> Tensor:
    """Return the half pixels across the result and across the margin that halving takes away."""
    return torch.arange(-side / 2 - 2, side / 2 + 3, 0.5, dtype=like.dtype, device=like.device)


def _centred(count: int, like: Tensor) -> Tensor:
    return torch.arange((1 - count) / 2, count / 2, dtype=like.dtype, device=like.device)


def _coordinates(matrix: Tensor, centre: Sequence[float], xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
    """Compute centre + matrix · (x, y, 1) for each x and y, as two maps [N, rows, columns]."""
    per_x, per_y, origin = matrix[..., None, None].unbind(2)
    across, down = torch.addcmul(origin, per_x, xs), per_y * ys[:, None]
    return (across[:, 0] + centre[0]) + down[:, 0], (across[:, 1] + centre[1]) + down[:, 1]


def _sample(canvas: Tensor, x: Tensor, y: Tensor, outside: str) -> Tensor:
    """Interpolate at these indices, which it overwrites."""
    for coordinates, side in ((x, canvas.shape[3]), (y, canvas.shape[2])):
        coordinates.mul_(2 / max(side - 1, 1)).sub_(1)
    with twice_differentiable_sampling():
        return remap(canvas, x, y, padding_mode=outside, align_corners=True, normalized_coordinates=True)
