"""Compares two images after undoing a crop, a small turn, a flip and a change of colours."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.images import to_rgb

SIDE = 32  # at this size, blur and compression have all but vanished
STEPS = 8, 8, 8, 8, 16, 16, 32, 32  # the side at which each step of the alignment looks
LONGEST_STEP = 0.2  # in half sides, so that a poor first guess does not leave the image
FAINT = 1e-3  # a sum of squares that is too small to be detail


def thumbnails(pixels: Tensor) -> Tensor:
    """Turn uint8 [N, C, H, W] into RGB [N, 3, SIDE, SIDE] from 0 to 1."""
    return _resized(to_rgb(pixels / 255, 1), SIDE)


def aligned_distance(suspects: Tensor, reals: Tensor) -> Tensor:
    """Return the share [N] of each suspect's detail that its real thumbnail does not explain.

    It is 0 for equal images and nearly 1 for unrelated ones. Any mix of the real image's channels may
    explain the suspect's brightness, so colours do not matter. Nor does the rim, which a shift spoils.
    """
    grey = suspects.mean(1, keepdim=True)
    moved = _moved(reals, _motion(grey, reals.mean(1, keepdim=True)), "bicubic")
    wanted = _detail(grey).flatten(2)
    left = _regress(wanted, _detail(moved).flatten(2))[1]
    return ((left.square().sum((1, 2)) + FAINT) / (wanted.square().sum((1, 2)) + FAINT)).sqrt()


def _motion(target: Tensor, image: Tensor) -> Tensor:
    """Find the shift, zoom and turn [N, 3, 3] that lay a grey image on its target, by Lucas–Kanade."""
    motion = identity = torch.eye(3, device=image.device).expand(len(image), 3, 3)
    for side in STEPS:
        wanted, found = (F.instance_norm(_resized(each, side)) for each in (target, _moved(image, motion)))
        x, y = F.affine_grid(identity[:1, :2], [1, 1, side, side], align_corners=False)[0].unbind(2)
        dy, dx = torch.gradient((wanted + found) / 2, spacing=2 / side, dim=(2, 3))
        effects = torch.cat([dx, dy, dx * x + dy * y, dy * x - dx * y], 1)
        inside = (1 - x**4) * (1 - y**4)  # the rim may show what the other image lacks
        step = _regress(((wanted - found) * inside).flatten(2), (effects * inside).flatten(2))[0]
        across, down, zoom, turn = step.squeeze(2).T.clamp(-LONGEST_STEP, LONGEST_STEP)
        change = torch.stack([zoom, -turn, across, turn, zoom, down], 1).view(-1, 2, 3)
        motion = motion @ (identity + F.pad(change, (0, 0, 0, 1)))
    return motion


def _regress(target: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Fit [N, 1, P] by [N, K, P] with least squares. Return the weights [N, K, 1] and what is left."""
    ridge = FAINT * torch.eye(columns.shape[1], device=columns.device)
    weights = torch.linalg.solve(columns @ columns.mT + ridge, columns @ target.mT)
    return weights, target - weights.mT @ columns


def _moved(images: Tensor, motion: Tensor, mode: str = "bilinear") -> Tensor:
    grid = F.affine_grid(motion[:, :2], list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode, padding_mode="border", align_corners=False)


def _detail(images: Tensor) -> Tensor:
    """Remove the finest grain, which resampling changes, and the broad shapes, which many images share."""
    smooth = F.avg_pool2d(images[..., 1:-1, 1:-1], 2, 1)
    return smooth[..., 2:-2, 2:-2] - F.avg_pool2d(smooth, 5, 1)


def _resized(images: Tensor, side: int) -> Tensor:
    return F.interpolate(images, (side, side), mode="bilinear", antialias=True)
