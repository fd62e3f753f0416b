"""`sgan interpolate`."""

import re
from typing import Annotated

from typer import Option

from sgan_lightning.cli.options import (
    POINTS,
    ClassOption,
    DeviceOption,
    FpsOption,
    ModelArgument,
    NoiseOption,
    OverwriteOption,
    PsiOption,
    ScaleOption,
    VideoOption,
    parse_points,
)
from sgan_lightning.errors import UserError


def parse_grid(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,4})[x×](\d{1,4})", text.strip().lower())):
        raise UserError(f"'{text}' is not a grid. Write its columns and rows like 4x2.")
    return int(match[1]), int(match[2])


def interpolate(
    model: ModelArgument,
    out: VideoOption,
    through: Annotated[
        list[str] | None,
        Option(
            "--seeds",
            "--latents",
            metavar="LIST",
            help=f"The stops: {POINTS}.",
            show_default="four for each cell",
        ),
    ] = None,
    space: Annotated[
        str | None, Option(metavar="z|w", help="Where to walk.", show_default="w if there is one")
    ] = None,
    seconds: Annotated[
        float | None, Option(help="Of the whole video.", show_default="two for each stop")
    ] = None,
    fps: FpsOption = 25,
    grid: Annotated[
        str, Option(metavar="COLUMNSxROWS", help="Walks side by side, which share out the stops.")
    ] = "1x1",
    loop: Annotated[bool, Option(help="Return to the start.")] = True,
    scale: ScaleOption = 1,
    label: ClassOption = None,
    psi: PsiOption = 1,
    noise: NoiseOption = "const",
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Film a smooth walk through seeds or saved latents."""
    points, cells = parse_points(*through) if through else None, parse_grid(grid)

    from sgan_lightning import latent, models
    from sgan_lightning.console import say

    video = latent.interpolate(
        models.load(model, device),
        points,
        out=out,
        space=space,
        seconds=seconds,
        fps=fps,
        grid=cells,
        loop=loop,
        scale=scale,
        label=label,
        psi=psi,
        noise=noise,
        overwrite=overwrite,
    )
    say(f"Wrote {video}")
