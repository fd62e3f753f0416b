"""Edits along a direction, and contact sheets of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import torch
from PIL import Image
from torch import Tensor

from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, user_path
from sgan_lightning.images import captioned, to_picture
from sgan_lightning.latent.direction import Direction, opened_direction
from sgan_lightning.latent.photo import edit_photo
from sgan_lightning.latent.projection.projector import Projector
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.latents import Latents, for_model
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import AnyModel, Loading, Model, load, render, render_batches
from sgan_lightning.models.options import DrawOptions
from sgan_lightning.models.outputs import png_writer, remove_earlier, save_picture
from sgan_lightning.models.points import Points, gather
from sgan_lightning.nn import full_precision

STRENGTHS = (-3, -2, -1, 0, 1, 2, 3)  # the columns of a contact sheet
SHOWN = 8  # images in before-after.png
PHOTO_STEPS = 30  # a rough likeness is enough, since only the change is taken from it


def move(
    model: Model, latents: Latents, direction: Direction, strength: float, layers: Layers | None = None
) -> Latents:
    """Move latents by `strength` steps, in `layers` or else in the direction's own."""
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
    ws, z = latents.ws.clone(), None
    if not direction.in_z:
        ws[:, rows] += step.to(ws).expand_as(ws[0])[rows]
    elif latents.z is None:
        raise UserError(
            f"The direction '{direction.name}' is in Z, so it moves only seeds and saved z. "
            "A latent that was projected, mixed or edited in W has no z."
        )
    else:
        z = latents.z + step.to(latents.z)
        ws[:, rows] = _truncated_like(model, z, latents)[:, rows]
    return replace(latents, ws=ws, z=z if len(rows) == ws.shape[1] else None, about=about)


@torch.no_grad()
@full_precision()
def _truncated_like(model: Model, z: Tensor, latents: Latents) -> Tensor:
    """Map z to ws, with each row truncated as much as the same row of `latents` was."""
    assert latents.z is not None
    centre, whole = (model.styles(latents.z, latents.labels, psi) for psi in (0, 1))
    offset, kept = whole - centre, latents.inputs - centre
    psi = (kept * offset).sum(2, keepdim=True) / offset.square().sum(2, keepdim=True)
    return model.styles(z, latents.labels, 0).lerp(model.styles(z, latents.labels), psi.nan_to_num(1))


def edit(
    model: AnyModel,
    direction: Direction | str | Path,
    points: Points | None = None,
    strength: float = 2,
    *,
    photo: str | Path | None = None,
    pick: str | int | None = None,
    layers: Layers | None = None,
    label: Label = None,
    psi: float = 1,
    noise: str = "const",
    steps: int = PHOTO_STEPS,
    weights: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **loading: Unpack[Loading],
) -> Latents:
    """Move seeds, latents or a photograph along a direction, and return the new latents.

    Args:
        model: A MODEL, or a loaded one.
        direction: A direction, or a file of one or more.
        points: The seeds or latents to move. The default is seeds 0 to 7.
        strength: How many of the direction's steps to take.
        photo: An image file to edit. It is projected first, unless `points` is its latent.
        pick: The name or number of one of the file's directions.
        layers: The layers to move, in place of the direction's own.
        label: The class of the seeds, or of the photograph.
        psi: The truncation of the seeds.
        noise: Either const, random or none, or a list by layer.
        steps: How many steps the photograph's projection takes.
        weights: A local file of VGG-16's weights for that projection, in place of a download.
        out: A folder for before-after.png, the latents in edited.npz, and edited0000.png and so on.
            A photograph is written as edited.png, at its own size.
        overwrite: Replace those files.
    """
    model = load(model, **loading)
    DrawOptions(noise=noise).checked(model)
    direction = opened_direction(direction, model, pick)
    along = partial(move, model, direction=direction, strength=strength, layers=layers)
    if photo is not None:
        if psi != 1 or noise != "const":
            raise UserError("--psi and --noise are for seeds. A photograph keeps its own.")
        along(replace(gather(model, 0), z=None))  # so that a mistake is named before the search
        projector = Projector(model, "w+", steps, label, fit_noise=False, weights=weights)
        latent = None if points is None else gather(model, points)
        return edit_photo(projector, user_path(photo), latent, along, out, overwrite)
    before = gather(model, range(8) if points is None else points, label=label, psi=psi)
    after = along(before)
    if out is None:
        return after
    out = user_path(out)
    paths = [out / f"edited{index:04d}.png" for index in range(len(after))]
    with claiming([out / "before-after.png", out / "edited.npz", *paths], overwrite):
        shown = [render(model, latents[:SHOWN], noise=noise) for latents in (before, after)]
        sheet = captioned(torch.cat(shown), [""] * len(shown[0]), ["before", "after"])
        save_picture(model, sheet, out / "before-after.png")
        after.save(out / "edited.npz")
        if overwrite:
            remove_earlier(out, r"edited\d{4,}\.png")
        drawn = (pixels for batch in render_batches(model, after, noise) for pixels in batch)
        with progress("Editing", len(paths)) as advance, png_writer() as save:
            for path, pixels in zip(paths, drawn, strict=True):
                save(to_picture(pixels), path, {"model": model.fingerprint})
                advance(1)
    return after


def contact_sheet(
    model: AnyModel,
    direction: Direction | str | Path,
    points: Points = range(4),
    strengths: Sequence[float] = STRENGTHS,
    *,
    layers: Layers | None = None,
) -> Image.Image:
    """Draw a sheet with a row for each seed or latent, and a column for each strength."""
    model = load(model)
    pixels = sweep(model, gather(model, points), opened_direction(direction, model), strengths, layers)
    return strength_sheet(pixels, strengths)


def sweep(
    model: Model, latents: Latents, direction: Direction, strengths: Sequence[float], layers: Layers | None
) -> Tensor:
    """Draw each latent at each strength, as uint8 [N, strengths, C, H, W]."""
    model.check_grid(len(latents) * len(strengths))
    return torch.stack([render(model, move(model, latents, direction, by, layers)) for by in strengths], 1)


def strength_sheet(pixels: Tensor, strengths: Sequence[float], rows: Sequence[str] = ()) -> Image.Image:
    """Lay out the result of `sweep` under its strengths, and beside any captions of its rows."""
    return captioned(pixels.flatten(0, 1), [f"{by:+g}" if by else "0" for by in strengths], rows)
