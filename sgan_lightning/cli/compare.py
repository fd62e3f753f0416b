"""`sgan compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from sgan_lightning.reports import Comparison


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

    show(reports.compare(*runs, out=out, overwrite=overwrite))


def show(comparison: "Comparison") -> None:
    from rich.console import Console

    from sgan_lightning.reports.tables import for_terminal

    Console().print(for_terminal(comparison))
