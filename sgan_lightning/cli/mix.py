"""`sgan mix`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sgan_lightning.cli.options import (
    LAYERS,
    POINTS,
    ClassOption,
    DeviceOption,
    ModelArgument,
    NoiseOption,
    OverwriteOption,
    PsiOption,
    parse_points,
)


def mix(
    model: ModelArgument,
    out: Annotated[Path, Option(help="The PNG to write, or a folder for mix.png.")],
    rows: Annotated[str, Option(help=f"The images that are changed: {POINTS}.")] = "0-3",
    columns: Annotated[str, Option("--columns", "--cols", help="The images that give their styles.")] = "4-9",
    layers: Annotated[str, Option(help=f"What the columns give: {LAYERS}.")] = "coarse",
    label: ClassOption = None,
    psi: PsiOption = 1,
    noise: NoiseOption = "const",
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Draw a style-mixing grid."""
    sources = parse_points(rows), parse_points(columns)

    from sgan_lightning import latent, models
    from sgan_lightning.console import say

    loaded = models.load(model, device)
    latent.mix(
        loaded, *sources, layers=layers, label=label, psi=psi, noise=noise, out=out, overwrite=overwrite
    )
    say(f"Wrote the grid to {out}")
