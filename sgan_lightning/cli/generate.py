"""`sgan generate`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sgan_lightning.cli.options import (
    LAYERS,
    POINTS,
    ClassOption,
    DeviceOption,
    ModelArgument,
    NoiseOption,
    PsiOption,
    parse_points,
)
from sgan_lightning.errors import UserError


def parse_shares(text: str) -> dict[int | str, float]:
    """A comma ends an entry only after its number, so a class's name may hold commas."""
    entry = r"(.+?)=\s*(\d+\.?\d*|\.\d+)%?\s*(?:,|$)"
    pairs = [(name.strip(), float(share)) for name, share in re.findall(entry, text)]
    if not pairs or re.sub(entry, "", text).strip():
        raise UserError(f"'{text}' is not a list of shares. Write them like cat=3,dog=1.")
    if len(dict(pairs)) < len(pairs):
        raise UserError("The shares name one class twice.")
    return dict(pairs)


def parse_shift(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise UserError(f"'{text}' is not a shift. Write it like 0.1,-0.2.") from None
    return x, y


def generate(
    model: ModelArgument,
    out: Annotated[Path, Option(help="The folder to write to.")],
    seeds: Annotated[
        list[str] | None,
        Option("--seeds", "--latents", metavar="LIST", help=f"What to draw: {POINTS}.", show_default="0-63"),
    ] = None,
    psi: PsiOption = 1,
    cutoff: Annotated[int | None, Option(min=0, help="Truncate only this many layers.")] = None,
    layers: Annotated[str | None, Option(help=f"Truncate only these: {LAYERS}.")] = None,
    centre: Annotated[
        str | None,
        Option(metavar="cluster|class|saved", help="Which centre of W to truncate towards."),
    ] = None,
    label: ClassOption = None,
    noise: NoiseOption = "const",
    translate: Annotated[str, Option(metavar="X,Y", help="A shift in image widths (StyleGAN3, XL).")] = "0,0",
    rotate: Annotated[float, Option(help="An angle in degrees (StyleGAN3, XL).")] = 0,
    grid: Annotated[bool, Option("--grid", help="Write one grid.png.")] = False,
    count: Annotated[
        int | None, Option(min=1, help="Write a data set of this many, or continue one.")
    ] = None,
    shares: Annotated[str | None, Option(help="Its classes, such as cat=3,dog=1; by default equal.")] = None,
    device: DeviceOption = "auto",
) -> None:
    """Write seed0000.png and so on, a grid, or a whole data set."""
    if count and (seeds or grid):
        raise UserError("--count writes a data set from seed 0 on, so it takes neither --seeds nor --grid.")
    if shares is not None and (not count or label is not None):
        raise UserError("--shares goes with --count, and in place of --class.")
    chosen = parse_points(*seeds or ["0-63"])
    portions = None if shares is None else parse_shares(shares)
    options: dict[str, Any] = {"psi": psi, "cutoff": cutoff, "layers": layers, "centre": centre}
    options |= {"noise": noise, "translate": parse_shift(translate), "rotate": rotate}

    from sgan_lightning import latent
    from sgan_lightning.console import say
    from sgan_lightning.models import load, write_dataset

    loaded = load(model, device)
    if count:
        new = write_dataset(loaded, out, count, shares=portions, label=label, **options)
        kept = count - new
    else:
        new, kept = latent.generate(loaded, chosen, out=out, grid=grid, label=label, **options)
    if grid:
        say(f"The grid is {out / 'grid.png'}")
        return
    say(f"Wrote {new:,} image{'s' * (new != 1)} to {out}" + (f"; {kept:,} already there" if kept else ""))
