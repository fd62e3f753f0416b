"""Moving latents along a direction."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.archive import check_model
from sgan_lightning.latent.direction import Direction, opened_direction
from sgan_lightning.latent.latents import Latents, render
from sgan_lightning.latent.points import AnyModel, Points, gather, opened
from sgan_lightning.latent.sheets import captioned, check_grid, refuse_existing, save_picture
from sgan_lightning.models import Model
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import Label

STRENGTHS = (-3, -2, -1, 0, 1, 2, 3)
SHOWN = 8


def move(
    model: Model, latents: Latents, direction: Direction, strength: float, layers: Layers | None = None
) -> Latents:
    """By `strength` steps, in `layers` or else in the direction's own."""
    check_model(model, direction.model, f"The direction '{direction.name}'")
    step, layers = strength * direction.vector, direction.layers if layers is None else layers
    if not step.isfinite().all():
        raise UserError("The strength must be a finite number. Most edits take from -3 to 3.")
    done = {"direction": direction.name, "strength": float(strength)}
    about = latents.about | {"edits": [*latents.about.get("edits", []), done]}
    if latents.z is not None and not model.has_w and layers is None:
        return replace(latents, z=latents.z + step.to(latents.z), about=about)
    rows = rows_of(model.style_generator("a choice of layers"), "all" if layers is None else layers)
    assert latents.ws is not None
    ws = latents.ws.clone()
    ws[:, rows] += step.to(ws)
    return replace(latents, ws=ws, z=None, about=about)


def edit(
    model: AnyModel,
    direction: Direction | str | Path,
    points: Points = range(8),
    strength: float = 2,
    *,
    layers: Layers | None = None,
    label: Label = None,
    psi: float = 1,
    noise: str = "const",
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Latents:
    """Move seeds or latents along a direction, by `strength` steps.

    A step is one standard deviation, or for InterFaceGAN half the way from one side's mean to the other's.

    The folder `out` gets edited0000.png and so on, their latents in edited.npz, and before-after.png.
    """
    model = opened(model)
    direction = opened_direction(direction, model)
    before = gather(model, points, label=label, psi=psi)
    after = move(model, before, direction, strength, layers)
    if out is not None:
        _write_edit(model, before, after, user_path(out), noise, overwrite)
    return after


def contact_sheet(
    model: AnyModel,
    direction: Direction | str | Path,
    points: Points = range(4),
    strengths: Sequence[float] = STRENGTHS,
    *,
    layers: Layers | None = None,
) -> Image.Image:
    """A row for each latent, and a column for each strength."""
    model = opened(model)
    pixels = sweep(model, gather(model, points), opened_direction(direction, model), strengths, layers)
    return captioned(pixels.flatten(0, 1), captions(strengths))


def sweep(
    model: Model,
    latents: Latents,
    direction: Direction,
    strengths: Sequence[float] = STRENGTHS,
    layers: Layers | None = None,
) -> Tensor:
    """uint8 [N, strengths, C, H, W]."""
    check_grid(model, len(latents) * len(strengths))
    return torch.stack([render(model, move(model, latents, direction, by, layers)) for by in strengths], 1)


def captions(strengths: Sequence[float] = STRENGTHS) -> list[str]:
    return [f"{strength:+g}" if strength else "0" for strength in strengths]


def _write_edit(
    model: Model, before: Latents, after: Latents, out: Path, noise: str, overwrite: bool
) -> None:
    paths = [out / f"edited{index:04d}.png" for index in range(len(after))]
    latents_path, sheet_path = out / "edited.npz", out / "before-after.png"
    refuse_existing([*paths, latents_path, sheet_path], overwrite)
    shown = [render(model, latents[:SHOWN], noise=noise) for latents in (before, after)]
    save_picture(model, captioned(torch.cat(shown), [""] * len(shown[0]), ["before", "after"]), sheet_path)
    after.save(latents_path)
    with progress("Editing", len(paths)) as advance:
        for index, path in enumerate(paths):
            (pixels,) = render(model, after[index], noise=noise, seed=index)
            save_picture(model, images.to_picture(pixels), path)
            advance(1)
