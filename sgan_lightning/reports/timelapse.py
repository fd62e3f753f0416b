"""Makes a video of a run's sample grids."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.video import Video
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.runs.folder import Run, kimg_of

LONGEST_SIDE = 2048
SECONDS_PER_GRID, LONGEST_SECONDS = 0.5, 30
HELD = 0.15  # the share of the video that rests on the last grid


def timelapse(
    run: str | Path | Run,
    *,
    out: str | Path,
    seconds: float | None = None,
    fps: float = 25,
    scale: int = 1,
    overwrite: bool = False,
) -> Path:
    """Write a video that fades through a run's grids, and return its path. `out` is as for `interpolate`."""
    folder = user_path(run)
    grids = Run(folder).samples
    if not grids:
        raise UserError(f"{folder} holds no grids in samples/. Give the folder of a run that has started.")
    with damage_reported(grids[-1]), Image.open(grids[-1]) as last:
        shrink = min(LONGEST_SIDE / max(last.size), 1)
        width, height = (round(side * shrink) for side in last.size)
    band = max(width // 32, 16)
    video = Video(user_path(out), (band + height, width), fps, scale, overwrite)
    usual = min(max(SECONDS_PER_GRID * len(grids), 2), LONGEST_SECONDS)
    count = video.count_frames(usual if seconds is None else seconds)
    font = ImageFont.load_default(0.7 * band)

    @lru_cache(2)
    def read(index: int) -> Image.Image:
        with damage_reported(grids[index]), Image.open(grids[index]) as grid:
            return grid.convert("RGBA").resize((width, height), Image.Resampling.LANCZOS)

    def frames() -> Iterator[Tensor]:
        for share in np.linspace(0, 1 / (1 - HELD), count).clip(max=1):
            place = share * (len(grids) - 1)
            faded = Image.blend(read(int(place)), read(int(np.ceil(place))), place % 1)
            frame = Image.new("RGB", (width, band + height), "white")
            frame.paste(faded, (0, band), faded)
            caption = f"{kimg_of(grids[round(place)]):,g} kimg"
            ImageDraw.Draw(frame).text((band / 4, band / 2), caption, "black", font, anchor="lm")
            yield torch.from_numpy(np.array(frame)).permute(2, 0, 1)
            advance(1)

    with progress("Rendering", count, "frames") as advance:
        video.write(frames())
    return video.path
