"""Films smooth walks through latents, at an even speed or to music."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import refuse_existing, user_path
from sgan_lightning.latent.music import Music, decoded
from sgan_lightning.latent.video import MAX_FRAMES, Video
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.drawing import to_device
from sgan_lightning.models.latents import Latents
from sgan_lightning.models.model import AnyModel, Loading, Model, Saved, load
from sgan_lightning.models.options import DrawOptions
from sgan_lightning.models.points import Points, gather

KEYS_PER_CELL = 4
SECONDS_PER_STEP, SECONDS_PER_STEP_TO_MUSIC = 2, 4
MOST_KEYS_TO_MUSIC = 256  # by default, so that memory does not grow with the length of a recording
FRAMES_PER_PROBE, MOST_PROBES = 10, 6  # the pictures that measure a step
PROBE_SIDES = (32, 16, 8)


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
        self.cells, self.stops, self.steps = cells, len(keys) // cells, len(keys) // cells - (not loop)
        self.point, self.radius = spline(points), spline(points.norm(dim=-1, keepdim=True))
        self.labels = spline(keys.labels)
        self.noise = {name: spline(maps) for name, maps in keys.noise.items()}

    def frames(self, times: np.ndarray) -> Iterator[Latents]:
        """Yield the latents at these times, in batches of whole frames."""
        size = max(self.model.batch_size // self.cells, 1)
        return (self.at(times[start : start + size]) for start in range(0, len(times), size))

    def draw(self, parts: Iterable[Latents], count: int, options: DrawOptions, task: str) -> Iterator[Tensor]:
        """Yield the cells of each of `count` frames as uint8 [cells, C, H, W], and show the progress."""
        saved = (Saved(latents, index) for index, latents in enumerate(parts))
        batches = count * self.cells // self.model.batch_size
        with progress(task, count, "frames") as advance:
            for pixels in self.model.draw(saved, batches, options, may_compile=True):
                yield from pixels.split(self.cells)
                advance(len(pixels) // self.cells)

    def distances(self, probes: int) -> np.ndarray:
        """Draw `probes` pictures in each step, and return how far the picture has changed by each, from 0.

        They are compared as thumbnails, so that shape and colour count for more than texture.
        """

        def thumbnails(cells: Tensor) -> list[Tensor]:
            small = F.adaptive_avg_pool2d(cells.float(), PROBE_SIDES[0])
            return [F.adaptive_avg_pool2d(small, side) for side in PROBE_SIDES]

        times = np.linspace(0, self.steps, self.steps * probes + 1)
        drawn = map(
            thumbnails, self.draw(self.frames(times), len(times), DrawOptions(), "Measuring the walk")
        )
        changes = [
            sum(float((a - b).square().mean().sqrt()) for a, b in zip(*pair, strict=True))
            for pair in pairwise(drawn)
        ]
        return np.cumsum([0, *np.maximum(changes, 1e-3)])

    def times(self, clock: np.ndarray, distances: np.ndarray, hold: float, ease: float) -> np.ndarray:
        """Return the time on the path for each reading of a clock that runs from 0 to 1.

        The walk rests at each key for the share `hold` of the clock, and shares the rest by `distances`.
        """
        from scipy.interpolate import PchipInterpolator

        keys, stops = np.arange(self.steps + 1), distances[:: (len(distances) - 1) // self.steps]
        arrivals = stops / stops[-1] * (1 - hold * self.stops) + hold * keys
        place = np.interp(clock, np.c_[arrivals, arrivals + hold].ravel(), keys.repeat(2))
        place -= ease * np.sin(2 * np.pi * place) / (2 * np.pi)
        time_at = PchipInterpolator(distances, np.linspace(0, self.steps, len(distances)))
        return time_at(np.interp(place, keys, stops))

    def at(self, times: np.ndarray) -> Latents:
        point, labels = self.point(times), self.labels(times)
        here = replace(self.keys, labels=labels, noise={name: at(times) for name, at in self.noise.items()})
        if self.space == "w":
            return replace(here, ws=point, z=None)
        # Gaussian latents lie near a sphere, and a chord would pass where the model has never been.
        z = F.normalize(point) * self.radius(times)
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
    even: bool = True,
    hold: float = 0,
    ease: float | None = None,
    audio: str | Path | None = None,
    pulse: float = 1,
    pace: float = 1,
    bands: float = 1,
    scale: int = 1,
    size: tuple[int, int] | None = None,
    fit: str = "crop",
    label: Label = None,
    psi: float = 1,
    noise: str = "const",
    overwrite: bool = False,
    **loading: Unpack[Loading],
) -> Path:
    """Film a smooth walk through seeds or latents, and return the path that was written.

    Args:
        model: A MODEL, or a loaded one.
        through: The seeds and latents to pass through. The default is four seeds for each cell, or with
            `audio` one for every four seconds.
        out: An .mp4, .webm or .gif file, or a folder for the frames.
        space: Whether the path runs in z or in w. The default is w if the model has one.
        seconds: The length of the whole video. The default is two seconds from each point to the next, and
            the holds. With `audio` it is the sound's length, and a shorter one takes the sound's start.
        fps: How many frames there are in a second.
        grid: The columns and rows of walks side by side. Each takes the next equal share of `through`.
        loop: Return to the start.
        even: Let the picture change at an even speed. Otherwise each step takes the same time.
        hold: Rest at each point for this many seconds.
        ease: How far to slow down at each point, from 0 to 1. The default is 1 with a hold, and else 0.
        audio: A file with sound, which the video follows and holds.
        pulse: How strongly each beat moves the picture. 0 turns that off.
        pace: How strongly loudness sets the speed of the walk.
        bands: How strongly low notes move the coarse layers, and high notes the fine ones.
        scale: Enlarge each pixel this many times.
        size: Resample the frames to this width and height.
        fit: Whether frames of another shape than `size` are cropped at their centre or padded: crop or pad.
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
    ease = float(hold > 0) if ease is None else ease
    if not (0 <= hold < np.inf and 0 <= ease <= 1 and all(0 <= each <= 10 for each in (pulse, pace, bands))):
        raise UserError(
            "The hold is from 0 seconds up, the ease from 0 to 1, and pulse, pace and bands 0 to 10."
        )
    if audio is None and (pulse, pace, bands) != (1, 1, 1):
        raise UserError("The pulse, pace and bands say how to follow a sound. Give its file with --audio.")
    options, cells = DrawOptions(noise=noise).checked(model), columns * rows
    shape = rows * model.spec.height, columns * model.spec.width
    video = Video(user_path(out), shape, fps, scale, overwrite, size, fit)
    if seconds is not None:
        video.count_frames(seconds)

    with ExitStack() as stack:
        sound, music, stops = None, None, KEYS_PER_CELL
        if audio is not None:
            if not video.path.is_dir():
                refuse_existing([video.path], overwrite, [user_path(audio)])
            sound = stack.enter_context(decoded(user_path(audio), seconds or (MAX_FRAMES + 1) / fps))
            music = Music(sound, fps)
            seconds = music.seconds
            stops = min(max(round(seconds / (SECONDS_PER_STEP_TO_MUSIC + hold)), 2), MOST_KEYS_TO_MUSIC)
        keys = gather(model, range(stops * cells) if through is None else through, label=label, psi=psi)
        walk = Walk(model, keys, cells, space, loop, psi)
        seconds = SECONDS_PER_STEP * walk.steps + hold * walk.stops if seconds is None else seconds
        count = video.count_frames(seconds)
        if hold * walk.stops >= seconds:
            raise UserError(f"{walk.stops} holds of {hold:g} s leave no time to move in {seconds:g} s.")

        def frames() -> Generator[Tensor, None, None]:
            probes = min(max(count // (FRAMES_PER_PROBE * walk.steps), 1), MOST_PROBES)
            distances = walk.distances(probes) if even else np.arange(walk.steps + 1)
            clock = np.cumsum([0, *(music.speeds(pace) if music else np.ones(count))])
            # A loop leads back to its start, and other walks end on a key.
            clock = clock[:count] / clock[count - (not loop)]
            parts = walk.frames(walk.times(clock, distances, hold / seconds, ease))
            parts = music.moving(model, parts, cells, pulse, bands) if music else parts
            yield from (images.grid(each, columns) for each in walk.draw(parts, count, options, "Rendering"))

        video.write(stack.enter_context(closing(frames())), {"model": model.fingerprint}, sound)
    return video.path
