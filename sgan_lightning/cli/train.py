"""`sgan train` and `sgan resume`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from sgan_lightning.runs import Run

Configs = Annotated[
    list[str],
    typer.Argument(
        metavar="CONFIG... [KEY=VALUE...]",
        help="YAML files or built-in names, merged left to right, then overrides.",
        show_default=False,
    ),
]


def train(
    configs: Configs,
    out: Annotated[Path | None, typer.Option(help="The run folder; by default one under runs/.")] = None,
) -> None:
    """Train an experiment, or continue it if its folder exists."""
    from sgan_lightning import runs

    _exit(runs.train(*configs, out=out))


def resume(
    run: Annotated[Path, typer.Argument(help="The run folder.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE...]", help="Settings to change.")
    ] = None,
    from_kimg: Annotated[
        float | None, typer.Option("--from", help="Branch from the checkpoint at this kimg.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The branch's folder. A branch may change any setting.")
    ] = None,
) -> None:
    """Continue a run exactly, or branch from one of its checkpoints."""
    from sgan_lightning import runs

    _exit(runs.resume(run, *overrides or (), from_kimg=from_kimg, out=out))


def _exit(run: "Run") -> None:
    # One process a node reports it: a launcher takes any other's status for a crash, and kills the rest.
    if run.local_rank == 0:
        raise typer.Exit(run.exit_status)
