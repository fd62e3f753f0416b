"""Moving latents along a direction."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import refuse_existing, user_path
from sgan_lightning.latent.direction import Direction, opened_direction
from sgan_lightning.latent.latents import Latents, for_model, render
from sgan_lightning.latent.points import AnyModel, Points, gather, opened
from sgan_lightning.latent.sheets import captioned, save_picture
from sgan_lightning.models import Model
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import Label
from sgan_lightning.models.output.pictures import check_grid
from sgan_lightning.models.output.provenance import generated_files, png_writer

STRENGTHS = (-3, -2, -1, 0, 1, 2, 3)
SHOWN = 8


def move(
    model: Model, latents: Latents, direction: Direction, strength: float, layers: Layers | None = None
) -> Latents:
    """By `strength` steps, in `layers` or else in the direction's own."""
    latents, direction = for_model(model, latents), opened_direction(direction, model)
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
    ws[:, rows] += step.to(ws).expand_as(ws[0])[rows]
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
    for path in generated_files(out, r"edited\d{4,}\.png"):  # an earlier edit may have had more
        path.unlink()
    with progress("Editing", len(paths)) as advance, png_writer() as save:
        for start in range(0, len(paths), model.batch_size):
            batch = slice(start, start + model.batch_size)
            for path, pixels in zip(
                paths[batch], render(model, after[batch], noise=noise, seed=start), strict=True
            ):
                save(pixels, path, {"model": model.fingerprint})
                advance(1)
