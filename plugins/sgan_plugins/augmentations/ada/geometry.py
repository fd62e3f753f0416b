"""Pixel blitting and the general geometric transforms, composed into one matrix for each image.

Coordinates are in pixels from the image's centre, x to the right and y down. A matrix takes a point
of the result back to the source, so the inverses of the transforms are multiplied in their order.
"""

import torch
from kornia.geometry.conversions import angle_to_rotation_matrix
from torch import Tensor

from sgan_lightning.interfaces import host_sync_is_free
from sgan_lightning.nn import use_reference
from sgan_plugins.augmentations.ada.draws import Draws, apply_to
from sgan_plugins.augmentations.ada.transforms import BLIT, GEOMETRIC
from sgan_plugins.augmentations.ada.warp import filtered_warp, is_upright, plain_warp, upright_warp

LARGEST_UPRIGHT = 256  # beyond this side, a CPU samples faster than it multiplies by dense matrices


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
    """[N, 2, 3]."""
    (xflip,), (scale,), (aniso,) = (draws[name].unbind() for name in ("xflip", "scale", "aniso"))
    degrees = torch.cat([90 * draws["rotate90"], draws["rotate"]])
    quarters, before, after = angle_to_rotation_matrix(-degrees).unbind()
    quarters[:, 0] *= 1 - 2 * xflip[:, None]
    stretch = torch.stack([-aniso - scale, aniso - scale], 1).exp2()
    linear = _product(_product(quarters, before) * stretch[:, None], after)
    shift = (quarters * draws["xint"].T[:, None] + linear * draws["xfrac"].T[:, None]).sum(2, keepdim=True)
    return torch.cat([linear, -shift], 2)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, which TF32 would round enough to move pixels."""
    return (a[..., None] * b[:, None]).sum(2)
