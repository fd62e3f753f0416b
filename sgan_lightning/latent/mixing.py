"""Style mixing (Karras et al., 2019, section 3.1)."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import torch
from PIL import Image

from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, user_path
from sgan_lightning.images import grid, to_picture
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.latents import Latents, for_model
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import AnyModel, Loading, Model, load, render
from sgan_lightning.models.outputs import save_picture
from sgan_lightning.models.points import Points, gather


def mix_styles(model: Model, base: Latents, donor: Latents, layers: Layers) -> Latents:
    """Return `base` with `layers` taken from `donor`, which holds one latent or as many as `base`."""
    rows = rows_of(model.style_generator("style mixing"), layers)
    base, donor = for_model(model, base), for_model(model, donor)
    if len(donor) not in (1, len(base)):
        raise UserError(f"Give one donor, or one for each of the {len(base)} latents, not {len(donor)}.")
    ws = base.inputs.clone()
    ws[:, rows] = donor.inputs[:, rows].to(ws)
    return replace(base, ws=ws, z=None, about={"mixed_layers": rows})


def mix(
    model: AnyModel,
    rows: Points = range(4),
    columns: Points = range(4, 10),
    *,
    layers: Layers = "coarse",
    label: Label = None,
    psi: float = 1,
    noise: str = "const",
    out: str | Path | None = None,
    overwrite: bool = False,
    **loading: Unpack[Loading],
) -> Image.Image:
    """Draw a grid in which each cell is its row's image, with `layers` from its column's.

    The sources stand along the top and the left. `out` is a PNG to write, or a folder for mix.png.
    """
    model = load(model, **loading)
    rows_of(model.style_generator("style mixing"), layers)
    bases, donors = (gather(model, points, label=label, psi=psi) for points in (rows, columns))
    model.check_grid((len(bases) + 1) * (len(donors) + 1))
    paths = [] if out is None else [_png_at(user_path(out))]
    with claiming(paths, overwrite), progress("Mixing", len(bases), "rows") as advance:
        top = render(model, donors, noise=noise)
        cells = [torch.full_like(top[:1], 255), top]
        for index in range(len(bases)):
            mixed = mix_styles(model, bases[[index] * len(donors)], donors, layers)
            cells += [render(model, bases[index], noise=noise), render(model, mixed, noise=noise)]
            advance(1)
        picture = to_picture(grid(torch.cat(cells), len(donors) + 1))
        if paths:
            save_picture(model, picture, paths[0])
    return picture


def _png_at(out: Path) -> Path:
    if out.is_dir() or not out.suffix:
        return out / "mix.png"
    if out.suffix.lower() != ".png":
        raise UserError(f"The grid is a PNG, so {out.name} must end in .png.")
    return out
