"""`sgan drag`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sgan_lightning.cli.options import (
    LAYERS,
    ClassOption,
    DeviceOption,
    ModelArgument,
    OverwriteOption,
    PsiOption,
    parse_points,
)
from sgan_lightning.errors import UserError


def parse_move(text: str) -> tuple[tuple[float, float], tuple[float, float]]:
    try:
        (x, y), (to_x, to_y) = (map(float, point.split(",")) for point in text.split(":"))
    except ValueError:
        raise UserError(
            f"'{text}' is not a move. Write a handle and its target like 120,80:140,65."
        ) from None
    return (x, y), (to_x, to_y)


def drag(
    model: ModelArgument,
    move: Annotated[
        list[str],
        Option(metavar="X,Y:X,Y", help="A handle and its target, in pixels from the top left; repeatable."),
    ],
    out: Annotated[Path, Option(help="The folder for dragged.png and its latent.")],
    point: Annotated[
        str, Option("--seeds", "--latents", metavar="ONE", help="A seed, SEED:CLASS or a saved latent.")
    ] = "0",
    mask: Annotated[Path | None, Option(help="A picture that is white where the image may change.")] = None,
    layers: Annotated[
        str | None, Option(help=f"Those to change: {LAYERS}.", show_default="the first 40%")
    ] = None,
    steps: Annotated[int, Option(min=1, help="The most to take.")] = 200,
    label: ClassOption = None,
    psi: PsiOption = 1,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Drag points of an image to where you want them."""
    chosen, moves = parse_points(point), [parse_move(text) for text in move]

    from sgan_lightning import latent, models
    from sgan_lightning.console import say

    last = latent.drag(
        models.load(model, device),
        chosen,
        moves,
        mask=mask,
        layers=layers,
        steps=steps,
        label=label,
        psi=psi,
        out=out,
        overwrite=overwrite,
    )
    outcome = f"Arrived after {last.number} steps"
    if not last.arrived:
        outcome = (
            f"A handle is still {last.distance:.0f} px from its target; try more --steps or a shorter move"
        )
    say(f"{outcome}. Wrote {out / 'dragged.png'} and its latent, dragged.npz")
