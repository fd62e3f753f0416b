"""Dragging points of an image to targets (Pan et al., 2023)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import refuse_existing, user_path
from sgan_lightning.latent.discovery.sampling import draw_sample
from sgan_lightning.latent.feature_map import FeatureMap
from sgan_lightning.latent.latents import Latents, render
from sgan_lightning.latent.masks import Mask, read_mask
from sgan_lightning.latent.points import AnyModel, Points, gather, opened
from sgan_lightning.latent.sheets import save_picture
from sgan_lightning.models import Model
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import Label
from sgan_lightning.nn import full_precision

Pixel: TypeAlias = tuple[float, float]  # x and y, from the top left
Move: TypeAlias = tuple[Pixel, Pixel]  # a handle and its target

STEPS = 200
MOST_MOVES = 32
# In standard deviations of W. The rate rises, since a drag that is still going needs larger changes.
FIRST_RATE, LAST_RATE, RISING_STEPS = 0.02, 0.05, 30
MASK_WEIGHT = 10
# In cells of the feature map: the patch around a handle, how far ahead of the handle it is drawn,
# how far it is looked for after a step, and how near counts as arrived.
PATCH, LEAD, SEARCH, NEAR = 3, 1.5, 3, 0.75


@dataclass(frozen=True, eq=False)
class DragStep:
    """A drag after `number` steps. `render(model, latent)` draws it."""

    number: int
    latent: Latents = field(repr=False)
    handles: list[Pixel]  # where they are now
    targets: list[Pixel]
    arrived: bool

    @property
    def distance(self) -> float:
        """In pixels, of the handle that is furthest from its target."""
        return max(map(math.dist, self.handles, self.targets))


def drag(
    model: AnyModel,
    point: Points,
    moves: Sequence[Move],
    *,
    mask: Mask | None = None,
    layers: Layers | None = None,
    steps: int = STEPS,
    label: Label = None,
    psi: float = 1,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> DragStep:
    """Change an image so that each handle moves to its target. Returns the step that came nearest.

    Args:
        model: A MODEL, or a loaded one.
        point: One seed or latent.
        moves: Each is ((x, y), (x, y)): a handle and its target, in pixels from the top left.
        mask: A picture, or a file of one, that is white where the image may change.
        layers: Those whose styles change; by default the first 40%.
        steps: The most to take.
        label: The seed's class.
        psi: The seed's truncation.
        out: A folder for dragged.png, its latent dragged.npz, and before-after.png.
        overwrite: Replace those files.
    """
    model = opened(model)
    names = () if out is None else ("dragged.png", "dragged.npz", "before-after.png")
    paths = [user_path(out or "") / name for name in names]
    refuse_existing(paths, overwrite)
    taken = drag_steps(model, point, moves, mask=mask, layers=layers, steps=steps, label=label, psi=psi)
    first = best = next(taken)
    with progress("Dragging", steps) as advance:
        for step in taken:
            best = min(step, best, key=lambda each: each.distance)
            advance(1)
    if paths:
        pixels = torch.cat([render(model, step.latent) for step in (first, best)])
        save_picture(model, images.to_picture(pixels[1]), paths[0])
        best.latent.save(paths[1])
        sheet = Image.new("RGB", (2 * model.spec.width, model.spec.height))
        for index, step in enumerate((first, best)):
            sheet.paste(marked(images.to_picture(pixels[index]), step), (index * model.spec.width, 0))
        save_picture(model, sheet, paths[2])
    return best


def drag_steps(
    model: AnyModel,
    point: Points,
    moves: Sequence[Move],
    *,
    mask: Mask | None = None,
    layers: Layers | None = None,
    steps: int = STEPS,
    label: Label = None,
    psi: float = 1,
) -> Iterator[DragStep]:
    """As `drag`, but the start and then each step, until all handles arrive. Stop whenever you like."""
    model = opened(model)
    generator = model.style_generator("dragging")
    rows = rows_of(generator, range(math.ceil(0.4 * generator.active_ws)) if layers is None else layers)
    handles, targets = _checked(model, moves).unbind(1)
    if steps < 1:
        raise UserError("A drag takes 1 step or more.")
    start = gather(model, point, label=label, psi=psi)
    if len(start) != 1:
        raise UserError(f"A drag takes one seed or latent, not {len(start):,}.")
    free = None if mask is None else read_mask(model, mask)
    if free is not None and not free[tuple(handles.round().long().T.flip(0))].all():
        raise UserError("A handle is outside the mask's white part, so it could not move. Paint over it.")
    return _Drag(model, start, handles, targets, rows, free).run(steps)


def marked(picture: Image.Image, step: DragStep) -> Image.Image:
    """A copy with a red dot on each handle, and a line to a blue ring at its target."""
    picture, radius = picture.convert("RGB"), max(max(picture.size) / 80, 1)
    draw = ImageDraw.Draw(picture)
    for handle, target in zip(step.handles, step.targets, strict=True):
        draw.line([handle, target], "white", round(radius / 3))
        draw.circle(target, 2 * radius, outline="deepskyblue", width=max(round(radius / 2), 1))
        draw.circle(handle, radius, "red")
    return picture


class _Drag:
    """The paper supervises and tracks with one cell's features, and supervises with their latest values.

    Here both use a patch of the first image's, so that a handle cannot slowly turn into something else.
    """

    def __init__(
        self,
        model: Model,
        start: Latents,
        handles: Tensor,
        targets: Tensor,
        rows: list[int],
        free: Tensor | None,
    ) -> None:
        assert start.ws is not None
        self.start, self.handles, self.targets, self.rows = start, handles, targets, rows
        self.ws = start.ws.to(model.device)
        self.styles = self.ws[:, rows].clone().requires_grad_()
        self.adam = torch.optim.Adam([self.styles], LAST_RATE * draw_sample(model, 1000).deviation)
        self.schedule = torch.optim.lr_scheduler.LinearLR(self.adam, FIRST_RATE / LAST_RATE, 1, RISING_STEPS)
        self.map = FeatureMap(model, self.ws, start.noise)
        cell = self.map.stride
        self.patch, self.around = (cell * disc.to(handles) for disc in (_disc(PATCH, 1), _disc(SEARCH, 0.5)))
        self._draw()
        self.original = self.features.detach()
        self.templates = self.map.at(self.original, handles[:, None] + self.patch)
        self.held = None if free is None else 1 - F.avg_pool2d(free[None].float(), cell)

    def run(self, steps: int) -> Iterator[DragStep]:
        for number in range(steps + 1):
            if number:
                self._supervise()
                self._draw()
                self._track()
            latent = replace(self.start, ws=self.ws.detach(), z=None, about={"drag_steps": number})
            handles, targets = ([(x, y) for x, y in each.tolist()] for each in (self.handles, self.targets))
            arrived = max(map(math.dist, handles, targets)) <= NEAR * self.map.stride
            yield DragStep(number, latent, handles, targets, arrived)
            if arrived:
                return

    @torch.enable_grad()
    def _draw(self) -> None:
        self.ws = self.ws.detach().clone()
        self.ws[:, self.rows] = self.styles
        with full_precision():
            self.features = self.map(self.ws)

    @torch.enable_grad()
    def _supervise(self) -> None:
        """Motion supervision (equation 1): each patch should appear a little nearer to its target."""
        way = self.targets - self.handles
        ahead = self.handles + way.renorm(2, 0, LEAD * self.map.stride)
        errors = self.map.at(self.features, ahead[:, None] + self.patch) - self.templates
        loss = errors.abs().mean((1, 2)).sum()
        if self.held is not None:
            loss = loss + MASK_WEIGHT * ((self.features - self.original).abs() * self.held).mean()
        self.adam.zero_grad()
        with full_precision():
            loss.backward(inputs=[self.styles])
        self.adam.step()
        self.schedule.step()

    @torch.no_grad()
    def _track(self) -> None:
        """Point tracking (equation 2): each handle is now wherever nearby its patch matches best."""
        corner = self.handles.new_tensor(self.map.size[::-1]) - 1
        found = []
        for handle, template in zip(self.handles, self.templates, strict=True):
            candidates = (handle + self.around).clamp(min=0).minimum(corner)
            errors = self.map.at(self.features, candidates[:, None] + self.patch) - template
            found.append(candidates[errors.abs().mean((1, 2)).argmin()])
        self.handles = torch.stack(found)


def _disc(radius: float, spacing: float) -> Tensor:
    """Offsets [N, 2], the nearest first, so that a handle stays where it is on a tie."""
    axis = torch.arange(-radius, radius + spacing / 2, spacing)
    offsets = torch.cartesian_prod(axis, axis)
    lengths, order = offsets.norm(dim=1).sort(stable=True)
    return offsets[order[lengths <= radius]]


def _checked(model: Model, moves: Sequence[Move]) -> Tensor:
    """[N, 2, 2]."""
    try:
        points = np.array(moves, np.float32)
    except (TypeError, ValueError):
        points = np.empty(0, np.float32)
    if points.shape[1:] != (2, 2) or not 1 <= len(points) <= MOST_MOVES:
        raise UserError(f"Give from 1 to {MOST_MOVES} moves, each a handle and a target: ((x, y), (x, y)).")
    right, bottom = model.spec.width - 1, model.spec.height - 1
    for x, y in points.reshape(-1, 2):
        if not (0 <= x <= right and 0 <= y <= bottom):
            raise UserError(
                f"The point {x:g},{y:g} is outside the image: "
                f"x runs from 0 at the left to {right}, and y from 0 at the top to {bottom}."
            )
    return torch.from_numpy(points).to(model.device)
