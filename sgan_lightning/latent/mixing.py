"""Style mixing (Karras et al., 2019, section 3.1)."""

from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image

from sgan_lightning import images
from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import refuse_existing, user_path
from sgan_lightning.latent.latents import Latents, for_model, render
from sgan_lightning.latent.points import AnyModel, Points, gather, opened
from sgan_lightning.latent.sheets import save_picture
from sgan_lightning.models import Model
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import Label
from sgan_lightning.models.output.pictures import check_grid


def mix_styles(model: Model, base: Latents, donor: Latents, layers: Layers) -> Latents:
    """`base`, with `layers` taken from `donor`, which holds one latent or as many."""
    rows = rows_of(model.style_generator("style mixing"), layers)
    base, donor = for_model(model, base), for_model(model, donor)
    if len(donor) not in (1, len(base)):
        raise UserError(f"Give one donor, or one for each of the {len(base)} latents, not {len(donor)}.")
    assert base.ws is not None and donor.ws is not None
    ws = base.ws.clone()
    ws[:, rows] = donor.ws[:, rows].to(ws)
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
) -> Image.Image:
    """The paper's figure 3: each cell is its row's image, with `layers` from its column's.

    The sources stand along the top and the left. `out` is a PNG, or a folder for mix.png.
    """
    model = opened(model)
    rows_of(model.style_generator("style mixing"), layers)
    path = None if out is None else _png_at(user_path(out))
    refuse_existing(filter(None, [path]), overwrite)
    bases, donors = (gather(model, points, label=label, psi=psi) for points in (rows, columns))
    check_grid(model, (len(bases) + 1) * (len(donors) + 1))

    top = render(model, donors, noise=noise)
    cells = [torch.full_like(top[:1], 255), top]
    with progress("Mixing", len(bases)) as advance:
        for index in range(len(bases)):
            mixed = mix_styles(model, bases[[index] * len(donors)], donors, layers)
            cells += [render(model, bases[index], noise=noise), render(model, mixed, noise=noise)]
            advance(1)
    grid = images.to_picture(images.grid(torch.cat(cells), len(donors) + 1))
    if path:
        save_picture(model, grid, path)
    return grid


def _png_at(out: Path) -> Path:
    if out.is_dir() or not out.suffix:
        return out / "mix.png"
    if out.suffix.lower() != ".png":
        raise UserError(f"The grid is a PNG, so {out.name} must end in .png.")
    return out
