"""Carries an edit of a photograph's projection onto the photograph itself, at its own size."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from sgan_lightning.console import say, warn
from sgan_lightning.data import read_image
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, user_path
from sgan_lightning.images import captioned, to_picture
from sgan_lightning.latent.projection.projector import Projector, open_targets, target_settings
from sgan_lightning.models.archive import check_file
from sgan_lightning.models.latents import Latents
from sgan_lightning.models.model import render
from sgan_lightning.models.outputs import digest, save_picture

SIDE = 256  # the longer side of the model's picture, at most, while pixels are matched
NEIGHBOURS = 24
REACH = 0.004  # a pixel's distance counts like this difference in colour, which runs from 0 to 1
FAINT, CLEAR = 0.35, 0.6  # shares of the strongest changes: up to the first none is kept, from the second all
WINDOW = 5  # the side of the squares in which a change is fitted to the colours


def edit_photo(
    projector: Projector,
    path: Path,
    before: Latents | None,
    along: Callable[[Latents], Latents],
    out: str | Path | None,
    overwrite: bool,
) -> Latents:
    """Edit a photograph's latent, which is found unless it is given, and write the results to `out`."""
    check_file(path)
    if before is not None and len(before) != 1:
        raise UserError(f"A photograph has one latent, not {len(before):,}. Give none, and it will be found.")
    if before is not None and before.z is not None:
        raise UserError("--photo takes no seeds. Give the latent that `sgan project` found for it, or none.")
    model, settings = projector.model, target_settings(projector.model, path)
    photo, original = (read_image(path, model.spec, settings, whole) for whole in (True, False))
    names = () if out is None else ("before-after.png", "edited.png", "edited.npz")
    paths = [user_path(out or "") / name for name in names]
    with claiming(paths, overwrite, [path]):
        if before is None:
            (found,) = projector.project(open_targets(model, path))
            say(f"Projected {path.name}: PSNR {found.psnr:.1f} dB, LPIPS {found.lpips:.3f}")
            if found.warning:
                warn(found.warning)
            before = found.latent
        elif before.about.get("projection", {}).get("target") not in (None, digest(original)):
            warn(f"The latent was found for another picture than {path.name}, so the edit may land wrongly.")
        after = along(before)
        if paths:
            first, second = (render(model, latents)[0] for latents in (before, after))
            edited = carry(photo, first, second, settings.fit == "pad")
            save_picture(model, to_picture(edited), paths[1])
            pixels = torch.stack([original, first, read_image(paths[1], model.spec, settings), second])
            sheet = captioned(pixels, ["photograph", "projection"], ["before", "after"])
            save_picture(model, sheet, paths[0])
            after.save(paths[2])
    return after


def carry(photo: Tensor, before: Tensor, after: Tensor, padded: bool = False) -> Tensor:
    """Change a photograph as `before`, its projection, changed into `after`. All are uint8 [C, H, W].

    A projection's outlines never quite match, so adding the difference would leave ghosts. Instead, each
    pixel takes the change of the projection's pixels that are nearest to it in place and in colour.
    Faint changes are left out, which keeps the background. The projection shows the photograph's centre,
    or all of it if `padded`.
    """
    shrink = min(SIDE / max(before.shape[1:]), 1)
    before, after = (_scaled(each, shrink) for each in (before, after))
    ratios = [small / large for small, large in zip(before.shape[1:], photo.shape[1:], strict=True)]
    small = _scaled(photo, min(ratios) if padded else max(ratios))
    _, nearest = KDTree(_points(before)).query(_points(small), min(NEIGHBOURS, before[0].numel()))
    change = (after - before).flatten(1)[:, torch.from_numpy(nearest)].mean(2).view_as(small)
    size = change.norm(dim=0)
    share = size / size.quantile(0.95).clamp(min=1e-6)
    change *= ((share - FAINT) / (CLEAR - FAINT)).clamp(0, 1)
    return _apply(photo, small, change)


def _scaled(pixels: Tensor, scale: float) -> Tensor:
    size = [max(round(side * scale), 1) for side in pixels.shape[1:]]
    return F.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0] / 255


def _points(image: Tensor) -> np.ndarray:
    """Return each pixel's colour and its place from the centre, as [H × W, C + 2]."""
    places = torch.cartesian_prod(*(torch.arange(side) - side / 2 for side in image.shape[1:]))
    return torch.cat([image.flatten(1).T, REACH * places], 1).numpy()


def _apply(photo: Tensor, small: Tensor, change: Tensor) -> Tensor:
    """Enlarge the change of `small` so that it follows the photograph's own edges (He et al., 2010).

    Around each pixel, the change is fitted as a linear function of the colour.
    """

    def local_mean(values: Tensor) -> Tensor:
        return F.avg_pool2d(values, WINDOW, 1, WINDOW // 2, count_include_pad=False)

    inputs = torch.cat([torch.ones_like(small[:1]), small])
    moments, targets = (local_mean(inputs[:, None] * each).permute(2, 3, 0, 1) for each in (inputs, change))
    ridge = torch.tensor([0] + [1e-3] * len(small)).diag()
    factors = local_mean(torch.linalg.solve(moments + ridge, targets).permute(3, 2, 0, 1))
    edited = torch.empty_like(photo)
    for channel, own in enumerate(factors):  # a plane at a time, since photographs can be huge
        total = photo[channel].float()
        for factor, plane in zip(own, [255, *photo], strict=True):
            total += F.interpolate(factor[None, None], photo.shape[1:], mode="bilinear")[0, 0] * plane
        edited[channel] = total.round_().clamp_(0, 255)
    return edited
