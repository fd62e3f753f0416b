"""Films smooth walks through latents."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.video import Video
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.drawing import to_device
from sgan_lightning.models.latents import Latents
from sgan_lightning.models.model import AnyModel, Loading, Model, Saved, load
from sgan_lightning.models.options import DrawOptions
from sgan_lightning.models.points import Points, gather

KEYS_PER_CELL = 4
SECONDS_PER_STEP = 2


def _spline(keys: Tensor, cells: int, loop: bool) -> Callable[[np.ndarray], Tensor]:
    """Return a cubic through each cell's keys, at times 0, 1, 2 and on. It gives all cells for each time."""
    from scipy.interpolate import CubicSpline

    values = keys.unflatten(0, (cells, -1))
    values = torch.cat([values, values[:, :1]], 1) if loop else values
    ends = "periodic" if loop else "clamped"
    curve = CubicSpline(range(values.shape[1]), values.transpose(0, 1).numpy(force=True), bc_type=ends)
    return lambda times: to_device(torch.from_numpy(curve(times)).flatten(0, 1).float(), keys.device)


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
        spline = partial(_spline, cells=cells, loop=loop)
        self.model, self.keys, self.space, self.loop, self.psi = model, keys, space, loop, psi
        self.cells, self.steps = cells, len(keys) // cells - (not loop)
        self.point, self.radius = spline(points), spline(points.norm(dim=-1, keepdim=True))
        self.labels = spline(keys.labels)
        self.noise = {name: spline(maps) for name, maps in keys.noise.items()}

    def frames(self, count: int) -> Iterator[Latents]:
        """Yield batches of whole frames. A loop leads back to its start, and other walks end on a key."""
        times = np.linspace(0, self.steps, count, endpoint=not self.loop)
        size = max(self.model.batch_size // self.cells, 1)
        return (self.at(times[start : start + size]) for start in range(0, count, size))

    def at(self, times: np.ndarray) -> Latents:
        point, labels = self.point(times), self.labels(times)
        here = replace(self.keys, labels=labels, noise={name: at(times) for name, at in self.noise.items()})
        if self.space == "w":
            return replace(here, ws=point, z=None)
        # Gaussian latents lie near a sphere, and a chord would pass where the model has never been.
        z = torch.nn.functional.normalize(point) * self.radius(times)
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
    **loading: Unpack[Loading],
) -> Path:
    """Film a smooth walk through seeds or latents, and return the path that was written.

    Args:
        model: A MODEL, or a loaded one.
        through: The seeds and latents to pass through. The default is four seeds for each cell.
        out: An .mp4, .webm or .gif file, or a folder for the frames.
        space: Whether the path runs in z or in w. The default is w if the model has one.
        seconds: The length of the whole video. The default is two seconds from each point to the next.
        fps: How many frames there are in a second.
        grid: The columns and rows of walks side by side. Each takes the next equal share of `through`.
        loop: Return to the start.
        scale: Enlarge each pixel this many times.
        label: The class of the seeds.
        psi: The truncation of the seeds.
        noise: The noise, as in `DrawOptions`.
        overwrite: Replace `out`.
    """
    model, (columns, rows) = load(model, **loading), grid
    space = space or ("w" if model.has_w else "z")
    if space not in ("z", "w") or min(grid) < 1:
        raise UserError("The space is z or w, and a grid has one or more columns and rows.")
    if space == "w":
        model.style_generator("a walk in W")
    options = DrawOptions(noise=noise).checked(model)
    size = rows * model.spec.height, columns * model.spec.width
    video = Video(user_path(out), size, fps, scale, overwrite)
    through = range(KEYS_PER_CELL * columns * rows) if through is None else through
    walk = Walk(model, gather(model, through, label=label, psi=psi), columns * rows, space, loop, psi)
    count = video.count_frames(SECONDS_PER_STEP * walk.steps if seconds is None else seconds)

    def frames() -> Generator[Tensor, None, None]:
        parts = (Saved(latents, index) for index, latents in enumerate(walk.frames(count)))
        batches = count * walk.cells // model.batch_size
        with progress("Rendering", count, "frames") as advance:
            for pixels in model.draw(parts, batches, options, may_compile=True):
                for cells in pixels.split(walk.cells):
                    yield images.grid(cells, columns)
                    advance(1)

    with closing(frames()) as drawn:
        video.write(drawn, {"model": model.fingerprint})
    return video.path
