"""Smooth walks through latents, as videos."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.latents import Latents, render
from sgan_lightning.latent.points import AnyModel, Points, gather, opened
from sgan_lightning.latent.sheets import refuse_existing
from sgan_lightning.latent.video import Video
from sgan_lightning.models import Model
from sgan_lightning.models.model import Label

KEYS_PER_CELL = 4
SECONDS_PER_STEP = 2
MAX_FRAMES = 1_000_000


class Spline:
    """A cubic through `keys` [cells, K, ...], which it reaches at 0, 1, 2 and on. Its speed never jumps."""

    def __init__(self, keys: Tensor, loop: bool) -> None:
        from scipy.interpolate import CubicSpline

        values = (torch.cat([keys, keys[:, :1]], 1) if loop else keys).numpy(force=True)
        ends = "periodic" if loop else "clamped"
        self.curve, self.device = CubicSpline(range(values.shape[1]), values, 1, ends), keys.device

    def __call__(self, place: float) -> Tensor:
        return torch.from_numpy(self.curve(place)).float().to(self.device)


class Walk:
    """Paths through `keys`, of which each of the `cells` takes an equal run."""

    def __init__(self, model: Model, keys: Latents, cells: int, space: str, loop: bool, psi: float) -> None:
        if len(keys) % cells or len(keys) < 2 * cells:
            raise UserError(
                f"Each of the {cells} cells needs the same number of seeds or latents, two or more. "
                f"Give {2 * cells}, {3 * cells} or the like, not {len(keys)}."
                if cells > 1
                else "A walk needs two or more seeds or latents."
            )
        points = keys.z if space == "z" else keys.ws
        if points is None:
            raise UserError("A projected, mixed or edited latent has no z. Walk through it in W.")
        if space == "z" and keys.ws is not None:
            missed = (model.styles(points, keys.labels, psi) - keys.ws).norm(dim=2) / keys.ws.norm(dim=2)
            if missed.max() > 0.01:
                raise UserError(
                    f"A walk in Z has one truncation, here {psi:g}, so it would miss a latent that was saved "
                    "with another. Give that --psi, or walk in W."
                )

        def spline(values: Tensor) -> Spline:
            return Spline(values.unflatten(0, (cells, -1)), loop)

        self.model, self.keys, self.space, self.loop, self.psi = model, keys, space, loop, psi
        self.steps = len(keys) // cells - (not loop)
        self.point, self.radius = spline(points), spline(points.norm(dim=-1, keepdim=True))
        self.labels = spline(keys.labels)
        self.noise = {name: spline(maps) for name, maps in keys.noise.items()}

    def frames(self, count: int) -> Iterator[Latents]:
        """A loop's last frame leads into its first; any other walk ends on its last key."""
        return map(self.at, np.linspace(0, self.steps, count, endpoint=not self.loop))

    def at(self, place: float) -> Latents:
        point, labels = self.point(place), self.labels(place)
        here = replace(self.keys, labels=labels, noise={name: at(place) for name, at in self.noise.items()})
        if self.space == "w":
            return replace(here, ws=point, z=None)
        # Gaussian latents lie near a sphere, and a chord would pass where the model has never been.
        z = torch.nn.functional.normalize(point) * self.radius(place)
        return replace(here, z=z, ws=self.model.styles(z, labels, self.psi) if self.model.has_w else None)


@torch.no_grad()
def interpolate(
    model: AnyModel,
    through: Points | None = None,
    *,
    out: str | Path,
    space: str | None = None,
    seconds: float | None = None,
    fps: float = 25,
    grid: tuple[int, int] = (1, 1),
    loop: bool = True,
    scale: int = 1,
    label: Label = None,
    psi: float = 1,
    noise: str = "const",
    overwrite: bool = False,
) -> Path:
    """Write a walk to a .gif or an .mp4, which it returns.

    Args:
        model: A MODEL, or a loaded one.
        through: Seeds and latents; by default four seeds for each cell.
        out: The video.
        space: z or w, where the path runs; by default in W if there is one.
        seconds: Of the whole video; by default two from each key to the next.
        fps: Frames a second.
        grid: Columns and rows of walks. Each takes the next equal share of `through`.
        loop: Return to the start.
        scale: Enlarge each pixel this many times.
        label: The seeds' class.
        psi: The seeds' truncation.
        noise: As for `Model.generate`.
        overwrite: Replace `out`.
    """
    model, (columns, rows) = opened(model), grid
    space = space or ("w" if model.has_w else "z")
    if space not in ("z", "w") or min(grid) < 1:
        raise UserError("The space is z or w, and a grid has one or more columns and rows.")
    if space == "w":
        model.style_generator("a walk in W")
    model.check_options(noise=noise)
    video = Video(user_path(out), (rows * model.spec.height, columns * model.spec.width), fps, scale)
    refuse_existing([video.path], overwrite)
    through = range(KEYS_PER_CELL * columns * rows) if through is None else through
    walk = Walk(model, gather(model, through, label=label, psi=psi), columns * rows, space, loop, psi)
    count = (SECONDS_PER_STEP * walk.steps if seconds is None else seconds) * fps
    if not math.isfinite(count) or not 2 <= round(count) <= MAX_FRAMES:
        raise UserError(f"The seconds and the frame rate must give from 2 to {MAX_FRAMES:,} frames.")

    def frames() -> Iterator[Tensor]:
        for index, latents in enumerate(walk.frames(round(count))):
            yield images.grid(render(model, latents, noise=noise, seed=index), columns)
            advance(1)

    with progress("Rendering frames", round(count)) as advance:
        video.write(frames())
    return video.path
