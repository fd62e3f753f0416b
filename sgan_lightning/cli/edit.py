"""`sgan edit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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


def edit(
    model: ModelArgument,
    direction: Annotated[Path, Argument(help="From `sgan directions`, or an .npy, .npz or .pt.")],
    out: Annotated[Path, Option(help="The folder to write to.")],
    points: Annotated[
        list[str] | None,
        Option("--seeds", "--latents", metavar="LIST", help=f"What to edit: {POINTS}.", show_default="0-7"),
    ] = None,
    strength: Annotated[float, Option(help="As in the contact sheet's columns; may be negative.")] = 2,
    layers: Annotated[
        str | None, Option(help=f"Edit only these: {LAYERS}.", show_default="the direction's")
    ] = None,
    label: ClassOption = None,
    psi: PsiOption = 1,
    noise: NoiseOption = "const",
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Move seeds or a projected photograph along a direction."""
    chosen = parse_points(*points or ["0-7"])

    from sgan_lightning import latent, models
    from sgan_lightning.console import say

    edited = latent.edit(
        models.load(model, device),
        direction,
        chosen,
        strength,
        layers=layers,
        label=label,
        psi=psi,
        noise=noise,
        out=out,
        overwrite=overwrite,
    )
    say(f"Wrote {len(edited):,} edited image{'s' * (len(edited) != 1)} to {out}")
