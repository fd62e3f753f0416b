"""`compare`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sgan_lightning.console import say, warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder, user_path
from sgan_lightning.runs import Run
from sgan_lightning.runs.tracking import open_session
from sgan_lightning.studies import tables
from sgan_lightning.studies.comparison import Comparison
from sgan_lightning.studies.page import write_page
from sgan_lightning.studies.planning import PLANNED

PRIVATE_FIRST = ("disabled", "offline", "online")


def compare(*runs: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Comparison:
    """Compare run folders, or all the runs and sweeps in a folder, as a page, a CSV file and in W&B.

    They go to `out`; by default to the folder of runs if there is just one, else to runs/comparison.
    """
    paths = [user_path(run) for run in runs]
    found = {run.path.resolve(): run for path in paths for run in _runs_in(path)}
    if not any(run.started for run in found.values()):
        raise UserError("There is nothing to compare. Give run folders that have started to train.")
    default = paths[0] if len(paths) == 1 and not _is_run(paths[0]) else Path("runs", "comparison")
    comparison = Comparison(list(found.values()), out_folder(out) if out else default)
    write_page(comparison)
    tables.write_csv(tables.results_table(comparison), comparison.csv_file)
    try:
        _log_to_wandb(comparison)
    except Exception as error:  # the page is written, and worth more
        warn(f"W&B did not get the comparison: {error}")
    say(f"Page: {comparison.page_file}\nCSV: {comparison.csv_file}")
    return comparison


def _is_run(path: Path) -> bool:
    return Run(path).started or (path / PLANNED).is_file()


def _runs_in(path: Path) -> Iterator[Run]:
    folders = [path] if _is_run(path) else sorted(filter(_is_run, (*path.glob("*/"), *path.glob("*/*/"))))
    if not folders:
        raise UserError(f"{path} is not a run folder, and holds none.")
    return map(Run, folders)


def _log_to_wandb(comparison: Comparison) -> None:
    """With the settings of the most private run, since the tables speak of them all."""
    settings = min(
        (run.experiment.wandb for run in comparison.runs), key=lambda each: PRIVATE_FIRST.index(each.mode)
    )
    folder = comparison.page_file.parent
    session = open_session(replace(settings, name="comparison", tags=()), folder, job_type="comparison")
    if session is None:
        return
    import wandb

    logged = {
        "comparison": tables.results_table(comparison),
        "differences": tables.differences_table(comparison),
    }
    with session:
        for key, table in logged.items():
            session.log({key: wandb.Table(list(table.columns), [list(row) for row in table.rows])})
