"""The commands for many runs and for reports on runs: `sweep`, `compare` and `timelapse`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from sgan_lightning.cli.options import FpsOption, OverwriteOption, ScaleOption, VideoOption
from sgan_lightning.errors import UserError

if TYPE_CHECKING:
    from sgan_lightning.reports import Comparison


def sweep(
    configs: Annotated[
        list[str] | None,
        Argument(
            metavar="[CONFIG...] [KEY=VALUE...]",
            help="The configs and settings that all runs share, or a sweep file.",
        ),
    ] = None,
    arm: Annotated[
        list[str] | None,
        Option(metavar="'NAME: ARGUMENT...'", help="Add an alternative, with its own configs and settings."),
    ] = None,
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Try these values of a key, in every combination.")
    ] = None,
    random: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=RANGE", help="Draw a key from A,B or from uniform, log_uniform or integer:LOW:HIGH."
        ),
    ] = None,
    trials: Annotated[int | None, Option(help="Make this many random draws.")] = None,
    out: Annotated[Path | None, Option(help="The sweep's folder; by default one under runs/.")] = None,
    devices: Annotated[str, Option(help="Train a run on each of these devices at once, such as 0,1,2.")] = "",
    index: Annotated[
        int | None, Option(help="Train only this run, counting from 0, as in a job array.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the runs, and train none.")] = False,
) -> None:
    """Train the runs of a sweep, or continue them, and compare them."""
    from sgan_lightning import sweeps
    from sgan_lightning.console import say
    from sgan_lightning.runs.folder import UNFINISHED
    from sgan_lightning.sweeps.space import read_arm, read_values

    result = sweeps.sweep(
        *configs or (),
        arms=_by_name(read_arm, arm),
        grid=_by_name(read_values, grid),
        random=_by_name(read_values, random),
        trials=trials,
        out=out,
        devices=devices.replace(",", " ").split(),
        index=index,
        dry_run=dry_run,
    )
    if dry_run:
        for number, job in enumerate(result.jobs, index or 0):
            print(number, job.run.path, "finished" if job.finished else "to train", sep="\t")
        return
    if result.comparison:
        _show(result.comparison)
    if result.failures:
        failed = [f"{name}: {cause}" for name, cause in result.failures.items()]
        raise UserError("\n  ".join(["These runs failed. The same command tries them again.", *failed]))
    if not result.finished:
        say("The sweep is unfinished. The same command continues it.")
        raise Exit(UNFINISHED)


def _by_name(read: Callable[[str], tuple[str, Any]], options: list[str] | None) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for name, value in map(read, options or ()):
        if name in found:
            raise UserError(f"'{name}' is given twice. Give it once, with all its values.")
        found[name] = value
    return found or None


def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="The run folders, or folders that hold runs.")
    ],
    out: Annotated[
        Path | None,
        Option(
            help="The folder for the page and the CSV file; by default a sweep's own, or runs/comparison."
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a page or CSV file that is there.")
    ] = False,
) -> None:
    """Compare runs: what differs, their scores over seeds, and their samples."""
    from sgan_lightning import reports

    _show(reports.compare(*runs, out=out, overwrite=overwrite))


def _show(comparison: "Comparison") -> None:
    from rich.console import Console

    from sgan_lightning.reports.tables import for_terminal

    Console().print(for_terminal(comparison))


def timelapse(
    run: Annotated[Path, Argument(help="The run folder.")],
    out: VideoOption,
    seconds: Annotated[
        float | None,
        Option(help="How long the video lasts.", show_default="half a second for each grid, from 2 to 30"),
    ] = None,
    fps: FpsOption = 25,
    scale: ScaleOption = 1,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a video of a run's sample grids."""
    from sgan_lightning.console import say
    from sgan_lightning.reports.timelapse import timelapse

    say(f"Wrote {timelapse(run, out=out, seconds=seconds, fps=fps, scale=scale, overwrite=overwrite)}")
