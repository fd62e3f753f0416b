"""Directions in a latent space, their files, and edits along them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import torch
from PIL import Image
from torch import Tensor

from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, user_path
from sgan_lightning.images import captioned, to_picture
from sgan_lightning.interfaces import StyleGenerator
from sgan_lightning.models.archive import check_finite, find_array, only_array, read_archive, write_archive
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.latents import W_KEYS, Latents, for_model, note_other_model
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.model import AnyModel, Loading, Model, load, render, render_batches
from sgan_lightning.models.options import DrawOptions
from sgan_lightning.models.outputs import png_writer, remove_earlier, save_picture
from sgan_lightning.models.points import Points, gather

STRENGTHS = (-3, -2, -1, 0, 1, 2, 3)  # the columns of a contact sheet
SHOWN = 8  # images in before-after.png


@dataclass(frozen=True, eq=False, kw_only=True)
class Direction:
    """A direction in W or W+, or in Z if the model has no W.

    Args:
        name: Its name, which its file also gets.
        vector: One step of an edit, as [w_dim], [num_ws, w_dim] or [z_dim].
        layers: The rows of ws that an edit moves by default, or None for all.
        model: The fingerprint of the model that it was found for.
        about: How it was found.
    """

    name: str
    vector: Tensor = field(repr=False)
    layers: list[int] | None = None
    model: str
    about: dict[str, Any] = field(default_factory=dict)

    def save(self, path: str | Path) -> Path:
        """Write an .npz file."""
        record = {"name": self.name, "layers": self.layers, "model": self.model, "about": self.about}
        return write_archive(path, {"direction": self.vector}, record)


def opened_direction(direction: Direction | str | Path, model: Model) -> Direction:
    """Return a direction, or the one in a file, as it fits this model."""
    if not isinstance(direction, Direction):
        return load_direction(direction, model)
    if model.owns(direction.model):
        return direction
    return _fitted(model, direction, f"The direction '{direction.name}'")


def load_direction(path: str | Path, model: Model) -> Direction:
    """Read our direction or another program's. It must have the shape that this model takes."""
    path = user_path(path)
    tensors, record = read_archive(path)
    vector = find_array(tensors, ["direction"] if record else ["direction", "boundary", *W_KEYS])
    vector = only_array(tensors) if vector is None and not record else vector
    if vector is None:
        raise UserError(f"{path} holds no direction. `sgan directions` finds them.")
    check_finite(vector, path)
    with damage_reported(path):
        direction = Direction(
            name=str(record.get("name", path.stem)),
            vector=vector,
            layers=record.get("layers"),
            model=record.get("model", model.fingerprint),
            about=dict(record.get("about", {})),
        )
        return _fitted(model, direction, path)


def _fitted(model: Model, direction: Direction, what: object) -> Direction:
    generator, vector = model.generator, direction.vector.squeeze()
    shapes = [[generator.z_dim]]
    if isinstance(generator, StyleGenerator):
        shapes = [[generator.w_dim], [generator.num_ws, generator.w_dim]]
    if vector.ndim == 2 and len(vector) and (vector == vector[0]).all():
        vector = vector[0]
    if list(vector.shape) not in shapes:
        raise UserError(
            f"{what} does not fit this model: its shape is {list(direction.vector.shape)}, "
            f"and one direction here is {' or '.join(map(str, shapes))}."
        )
    if not model.owns(direction.model):
        note_other_model("a direction", direction.model, model.fingerprint)
    layers = direction.layers
    if layers:
        styled = model.style_generator("a choice of layers")
        layers = rows_of(styled, [row for row in layers if row < styled.num_ws] or layers)
    return replace(direction, vector=vector.to(model.device), layers=layers, model=model.fingerprint)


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
    **loading: Unpack[Loading],
) -> Latents:
    """Move seeds or latents along a direction by `strength` steps, and return the new latents.

    The folder `out` gets edited0000.png and so on, their latents in edited.npz, and before-after.png.
    """
    model = load(model, **loading)
    DrawOptions(noise=noise).checked(model)
    before = gather(model, points, label=label, psi=psi)
    after = move(model, before, opened_direction(direction, model), strength, layers)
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
