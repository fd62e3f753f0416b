"""Drags points of an image to targets (Pan et al., 2023)."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor, nn

from sgan_lightning.console import progress
from sgan_lightning.data.decoding import decode
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, user_path
from sgan_lightning.images import to_picture
from sgan_lightning.models.archive import check_file
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.latents import Latents, sample_latents
from sgan_lightning.models.layers import Layers, NoiseMaps, rows_of
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.model import AnyModel, Loading, Model, load, render
from sgan_lightning.models.outputs import save_picture
from sgan_lightning.models.points import Points, gather

Pixel: TypeAlias = tuple[float, float]  # x and y, from the top left
Move: TypeAlias = tuple[Pixel, Pixel]  # a handle and its target
Mask: TypeAlias = str | Path | Image.Image | Tensor | np.ndarray

MAP_SIDES = 64, 256  # the feature map has half the image's resolution, within these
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
        """How many pixels the furthest handle is from its target."""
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
    **loading: Unpack[Loading],
) -> DragStep:
    """Change an image so that each handle moves to its target, and return the step that came nearest.

    Args:
        model: A MODEL, or a loaded one.
        point: One seed or latent.
        moves: Each is ((x, y), (x, y)): a handle and its target, in pixels from the top left.
        mask: A picture, or a file of one, that is white where the image may change.
        layers: The layers whose styles change. The default is the first 40%.
        steps: The most steps to take.
        label: The seed's class.
        psi: The seed's truncation.
        out: A folder for dragged.png, its latent dragged.npz, and before-after.png.
        overwrite: Replace those files.
    """
    model = load(model, **loading)
    names = () if out is None else ("before-after.png", "dragged.png", "dragged.npz")
    paths = [user_path(out or "") / name for name in names]
    with claiming(paths, overwrite):
        taken = drag_steps(model, point, moves, mask=mask, layers=layers, steps=steps, label=label, psi=psi)
        first = best = next(taken)
        with progress("Dragging", steps, "steps") as advance:
            for step in taken:
                best = min(step, best, key=lambda each: each.distance)
                advance(1)
        if paths:
            before, after = (to_picture(render(model, step.latent)[0]) for step in (first, best))
            sheet = Image.new("RGB", (2 * before.width, before.height))
            sheet.paste(marked(before, first))
            sheet.paste(marked(after, best), (before.width, 0))
            save_picture(model, sheet, paths[0])
            save_picture(model, after, paths[1])
            best.latent.save(paths[2])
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
    """Yield the start of a `drag` and then each step, until all handles arrive. The caller may stop early."""
    model = load(model)
    generator = model.style_generator("dragging")
    rows = rows_of(generator, range(math.ceil(0.4 * generator.active_ws)) if layers is None else layers)
    points = _checked(model, moves)
    if steps < 1:
        raise UserError("A drag takes 1 step or more.")
    start = gather(model, point, label=label, psi=psi)
    if len(start) != 1:
        raise UserError(f"A drag takes one seed or latent, not {len(start):,}.")
    free = None if mask is None else read_mask(model, mask)
    if free is not None and not free[tuple(points[:, 0].round().long().T.flip(0))].all():
        raise UserError("A handle is outside the mask's white part, so it could not move. Paint over it.")
    feature_map = FeatureMap(model, start.inputs.to(model.device), start.noise)
    return _take_steps(feature_map, start, points, rows, free, steps)


def marked(picture: Image.Image, step: DragStep) -> Image.Image:
    """Return a copy with a red dot on each handle, and a line to a blue ring at its target."""
    picture, radius = picture.convert("RGB"), max(max(picture.size) / 80, 1)
    draw = ImageDraw.Draw(picture)
    for handle, target in zip(step.handles, step.targets, strict=True):
        draw.line([handle, target], "white", round(radius / 3))
        draw.circle(target, 2 * radius, outline="deepskyblue", width=max(round(radius / 2), 1))
        draw.circle(handle, radius, "red")
    return picture


@torch.enable_grad()
def _take_steps(
    layer: "FeatureMap", start: Latents, moves: Tensor, rows: list[int], free: Tensor | None, steps: int
) -> Iterator[DragStep]:
    """Yield the steps of a drag, each after motion supervision (equation 1) and point tracking.

    The paper compares the latest features of one cell. This compares a patch of the first image's features,
    so that a handle cannot slowly turn into something else.
    """
    model, cell, (handles, targets) = layer.model, layer.stride, moves.unbind(1)
    styles = start.inputs.to(model.device)[:, rows].clone().requires_grad_()
    adam = torch.optim.Adam([styles], LAST_RATE * sample_latents(model, 1000).deviation)
    schedule = torch.optim.lr_scheduler.LinearLR(adam, FIRST_RATE / LAST_RATE, 1, RISING_STEPS)
    for number in range(steps + 1):
        ws = start.inputs.detach().to(model.device, copy=True)
        ws[:, rows] = styles
        with model.gradient_precision():
            features = layer(ws)
        if number == 0:
            original, templates = features.detach(), layer.patches(features.detach(), handles)
        else:
            handles = _track(layer, features, handles, templates)
        now, goals = ([(x, y) for x, y in each.tolist()] for each in (handles, targets))
        arrived = max(map(math.dist, now, goals)) <= NEAR * cell
        latent = replace(start, ws=ws.detach(), z=None, about={"drag_steps": number})
        yield DragStep(number, latent, now, goals, arrived)
        if arrived or number == steps:
            return
        ahead = handles + (targets - handles).renorm(2, 0, LEAD * cell)
        loss = (layer.patches(features, ahead) - templates).abs().mean((1, 2)).sum()
        if free is not None:
            held = 1 - F.avg_pool2d(free[None].float(), cell)
            loss = loss + MASK_WEIGHT * ((features - original).abs() * held).mean()
        adam.zero_grad()
        with model.gradient_precision():
            loss.backward(inputs=[styles])
        adam.step()
        schedule.step()


@torch.no_grad()
def _track(layer: "FeatureMap", features: Tensor, handles: Tensor, templates: Tensor) -> Tensor:
    """Move each handle to wherever nearby its patch matches best (equation 2)."""
    around, corner = layer.stride * _disc(SEARCH, 0.5).to(handles), handles.new_tensor(layer.size[::-1]) - 1
    found = []
    for handle, template in zip(handles, templates, strict=True):
        candidates = (handle + around).clamp(min=0).minimum(corner)
        found.append(candidates[(layer.patches(features, candidates) - template).abs().mean((1, 2)).argmin()])
    return torch.stack(found)


@cache
def _disc(radius: float, spacing: float) -> Tensor:
    """Return offsets [N, 2] within a circle, the nearest first, so that a handle stays put on a tie."""
    axis = torch.arange(-radius, radius + spacing / 2, spacing)
    offsets = torch.cartesian_prod(axis, axis)
    lengths, order = offsets.norm(dim=1).sort(stable=True)
    return offsets[order[lengths <= radius]]


def _checked(model: Model, moves: Sequence[Move]) -> Tensor:
    """Return the moves as [N, 2, 2], if they all lie within the image."""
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


class _Reached(Exception):
    """Ends the generator's pass at the feature map, so that the later layers are skipped."""


class FeatureMap:
    """The output of a layer inside any style generator, found by watching its layers run.

    It works on a copy of the generator, so that other threads can draw with the model meanwhile.
    """

    def __init__(self, model: Model, ws: Tensor, noise: NoiseMaps) -> None:
        self.model, self.noise = model.copy(), noise
        self.size = model.spec.height, model.spec.width
        strides = {}  # of the layers with more channels than an image, in the order that they finish

        def watch(layer: nn.Module, _: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim == 4 and output.shape[1] > model.spec.channels:
                # A cell spans the least power of two of pixels at which the image fits the map.
                strides[layer] = 1 << (math.ceil(self.size[0] / output.shape[2]) - 1).bit_length()

        with torch.no_grad(), ExitStack() as hooks:
            for layer in self.model.generator.modules():
                hooks.enter_context(layer.register_forward_hook(watch))
            self.model.synthesize(ws)
        if not strides:
            raise UserError("This generator has no layer that gives a feature map, which dragging needs.")
        wanted = min(max(model.spec.resolution // 2, MAP_SIDES[0]), MAP_SIDES[1])
        stride = min(strides.values(), key=lambda stride: abs(model.spec.resolution / stride - wanted))
        self.layer, self.stride = [layer for layer in strides if strides[layer] == stride][-1], stride

    def __call__(self, ws: Tensor) -> Tensor:
        """Return [1, C, H / stride, W / stride], without the margin that alias-free layers keep."""
        found = []

        def stop(_: nn.Module, __: Any, output: Tensor) -> None:
            found.append(output)
            raise _Reached

        with self.layer.register_forward_hook(stop), suppress(_Reached):
            self.model.synthesize(ws, maps=self.noise)
        (features,) = found
        rows, columns = ((features.shape[2 + i] - self.size[i] // self.stride) // 2 for i in (0, 1))
        return F.pad(features.float(), (-columns, -columns, -rows, -rows))

    def patches(self, features: Tensor, centres: Tensor) -> Tensor:
        """Return the features [N, points, C] around centres [N, 2], which are x and y in pixels."""
        points = centres[:, None] + self.stride * _disc(PATCH, 1).to(centres)
        places = (2 * points + 1) / points.new_tensor(self.size[::-1]) - 1
        sampled = F.grid_sample(features, places[None], padding_mode="border", align_corners=False)
        return sampled[0].permute(1, 2, 0)


def read_mask(model: Model, mask: Mask) -> Tensor:
    """Read a mask of any size as bool [H, W]. It is true where light, or where painted on transparency."""
    height, width = model.spec.height, model.spec.width
    if isinstance(mask, str | Path):
        check_file(path := user_path(mask))
        with damage_reported(path):
            mask = decode(path.read_bytes()).picture
    values = torch.as_tensor(_painted(mask) if isinstance(mask, Image.Image) else mask).float().cpu()
    if values.ndim != 2 or abs(values.shape[1] * height - values.shape[0] * width) > max(height, width):
        raise UserError(
            f"The mask has the shape {list(values.shape)}. It needs the proportions of [{height}, {width}]."
        )
    values = F.adaptive_avg_pool2d(values[None], (height, width))[0]
    if values.max() <= 0:
        raise UserError("The mask is all black. Paint in white what may change.")
    return (values > values.max() / 2).to(model.device)


def _painted(picture: Image.Image) -> np.ndarray:
    if picture.has_transparency_data:
        alpha = np.array(picture.convert("RGBA"))[..., 3]
        if alpha.min() < alpha.max():
            return alpha
    return np.array(picture.convert("F"))
