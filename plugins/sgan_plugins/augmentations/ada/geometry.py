"""Pixel blitting and the general geometric transforms, composed into one matrix for each image.

Coordinates are in pixels from the image's centre, x to the right and y down. A matrix takes a point
of the result back to the source, so the inverses of the transforms are multiplied in their order.
"""

import numpy as np
from torch import Tensor

from sgan_plugins.augmentations.ada.draws import Draws, apply_to
from sgan_plugins.augmentations.ada.transforms import BLIT, GEOMETRIC
from sgan_plugins.augmentations.ada.warp import (
    filtered_warp,
    is_separable,
    margins,
    plain_warp,
    separable_warp,
)


def transform_geometry(images: Tensor, draws: Draws, filtered: bool) -> Tensor:
    if not draws.uses(BLIT + GEOMETRIC):
        return images
    size = np.array([images.shape[3], images.shape[2]])
    to_source = draw_geometry(draws, size)
    # sym6 is orthogonal: going up and down through it returns an unmoved image to within rounding.
    moved = (to_source != np.eye(3)).any((1, 2))
    if not filtered:
        return apply_to(moved, images, lambda x: plain_warp(x, to_source[moved]))
    padding, separable = margins(to_source, size), is_separable(to_source, images)
    upright, tilted = moved & separable, moved & ~separable
    images = apply_to(upright, images, lambda x: separable_warp(x, to_source[upright], padding))
    return apply_to(tilted, images, lambda x: filtered_warp(x, to_source[tilted], padding))


def draw_geometry(draws: Draws, size: np.ndarray) -> np.ndarray:
    """[N, 3, 3] for images whose `size` is (width, height)."""
    xflip = draws.gate("xflip") * draws.integer(2)
    rotate90 = draws.gate("rotate90") * draws.integer(4) * np.pi / 2
    xint = draws.gate("xint") * np.round(0.125 * draws.signed(2) * size[:, None])
    scale = 2 ** (draws.gate("scale") * 0.2 * draws.normal())
    pre_rotate = draws.gate("rotate", attempts=2) * np.pi * draws.signed()
    aniso = 2 ** (draws.gate("aniso") * 0.2 * draws.normal())
    post_rotate = draws.gate("rotate", attempts=2) * np.pi * draws.signed()
    xfrac = draws.gate("xfrac") * 0.125 * draws.normal(2) * size[:, None]
    return (
        scaling(1 - 2 * xflip, 1)
        @ rotation(-rotate90)
        @ translation(*-xint)
        @ scaling(1 / scale, 1 / scale)
        @ rotation(-pre_rotate)
        @ scaling(1 / aniso, aniso)
        @ rotation(-post_rotate)
        @ translation(*-xfrac)
    )


def scaling(x: np.ndarray, y: np.ndarray | float) -> np.ndarray:
    return _matrices(len(x), x, 0, 0, 0, y, 0)


def rotation(angle: np.ndarray) -> np.ndarray:
    """Anticlockwise on the screen."""
    cos, sin = np.cos(angle), np.sin(angle)
    return _matrices(len(angle), cos, sin, 0, -sin, cos, 0)


def translation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return _matrices(len(x), 1, 0, x, 0, 1, y)


def _matrices(count: int, *top_rows: np.ndarray | float) -> np.ndarray:
    entries = np.empty((count, 9))
    for index, entry in enumerate((*top_rows, 0, 0, 1)):
        entries[:, index] = entry
    return entries.reshape(count, 3, 3)
