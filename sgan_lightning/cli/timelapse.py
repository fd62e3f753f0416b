"""`sgan timelapse`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sgan_lightning.cli.options import FpsOption, OverwriteOption, ScaleOption, VideoOption


def timelapse(
    run: Annotated[Path, Argument(help="The run folder.")],
    out: VideoOption,
    seconds: Annotated[
        float | None,
        Option(help="How long the video lasts.", show_default="half for each grid, from 2 to 30"),
    ] = None,
    fps: FpsOption = 25,
    scale: ScaleOption = 1,
    overwrite: OverwriteOption = False,
) -> None:
    """Film a run's sample grids as it learnt."""
    from sgan_lightning.console import say
    from sgan_lightning.reports.timelapse import timelapse

    say(f"Wrote {timelapse(run, out=out, seconds=seconds, fps=fps, scale=scale, overwrite=overwrite)}")
