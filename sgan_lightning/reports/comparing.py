"""Finds the runs to compare, and writes their page, their CSV file and their tables in W&B."""

import os
from dataclasses import replace
from pathlib import Path

from sgan_lightning.console import say, warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, out_folder, user_path
from sgan_lightning.reports import tables
from sgan_lightning.reports.comparison import CSV, PAGE, Comparison
from sgan_lightning.reports.page import write_page
from sgan_lightning.runs import Run
from sgan_lightning.runs.folder import PLANNED
from sgan_lightning.runs.tracking import import_wandb, open_session

PRIVATE_FIRST = ("disabled", "offline", "online")


def compare(
    *runs: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, overwrite: bool = False
) -> Comparison:
    """Compare run folders, or all the runs and sweeps in a folder, as a page, a CSV file and in W&B.

    They go to `out`; by default to the folder of runs if there is just one, else to runs/comparison.
    A folder's own comparison is brought up to date. Any other file is replaced only with `overwrite`.
    """
    paths = [user_path(run) for run in runs]
    found = {run.path.resolve(): run for path in paths for run in _runs_in(path)}
    if not any(run.started for run in found.values()):
        raise UserError("There is nothing to compare. Give run folders that have started to train.")
    default = paths[0] if len(paths) == 1 and not _is_run(paths[0]) else Path("runs", "comparison")
    folder = out_folder(out) if out else default
    comparison = Comparison(list(found.values()), folder)
    is_own = {run.path.resolve() for run in _runs_within(folder)} == found.keys()
    files = comparison.page_file, comparison.csv_file
    with claiming(files, overwrite or (is_own and is_replaceable(folder))):
        write_page(comparison)
        tables.write_csv(tables.results_table(comparison), comparison.csv_file)
    _log_to_wandb(comparison)
    say(f"Page: {comparison.page_file}\nCSV: {comparison.csv_file}")
    return comparison


def is_replaceable(folder: Path) -> bool:
    """Return whether a comparison there is as we wrote it. A spreadsheet drops the header's quotes."""
    marks = {PAGE: b"<title>Comparison of ", CSV: b'"experiment","score",'}
    return all(
        mark in (folder / name).read_bytes()[:300]
        for name, mark in marks.items()
        if (folder / name).is_file()
    )


def _is_run(path: Path) -> bool:
    return Run(path).started or (path / PLANNED).is_file()


def _runs_within(folder: Path) -> list[Run]:
    return [Run(path) for path in sorted(filter(_is_run, (*folder.glob("*/"), *folder.glob("*/*/"))))]


def _runs_in(path: Path) -> list[Run]:
    if not (runs := [Run(path)] if _is_run(path) else _runs_within(path)):
        raise UserError(f"{path} is not a run folder, and holds none.")
    return runs


def _log_to_wandb(comparison: Comparison) -> None:
    """Log with the settings of the most private run, since the tables cover every run."""
    settings = min(
        (run.experiment.wandb for run in comparison.runs), key=lambda each: PRIVATE_FIRST.index(each.mode)
    )
    if settings.mode == "disabled":
        return
    wandb, settings = import_wandb(), replace(settings, name="comparison", tags=())
    try:
        with open_session(settings, comparison.page_file.parent, job_type="comparison") as session:
            results, differences = tables.results_table(comparison), tables.differences_table(comparison)
            for key, table in ("comparison", results), ("differences", differences):
                session.log({key: wandb.Table(list(table.columns), [list(row) for row in table.rows])})
    except (OSError, UserError, wandb.Error) as error:  # the comparison is written already
        warn(f"W&B did not get the comparison: {error}")
