"""Finds the runs to compare, and writes the comparison to files and to W&B."""

import base64
import hashlib
import io
import os
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Template

from sgan_lightning.config.paths import public_name
from sgan_lightning.console import progress, say, warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, out_folder, user_path, write_text
from sgan_lightning.reports import curves, latex, tables
from sgan_lightning.reports.comparison import CSV, CURVES, PAGE, TABLE, Comparison
from sgan_lightning.reports.histories import History
from sgan_lightning.runs import Run
from sgan_lightning.runs.folder import PLANNED
from sgan_lightning.runs.tracking import import_wandb, open_session

PRIVATE_FIRST = ("disabled", "offline", "online")
SEEDS, LARGEST_SAMPLE = range(10), 192


def compare(
    *runs: str | os.PathLike[str],
    baseline: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Compare runs in a page, a CSV file, a LaTeX table, a PDF file of curves and W&B.

    Args:
        runs: Run folders, or folders that hold runs and sweeps.
        baseline: The experiment that the others are tested against; by default the best of each ranking.
        out: The folder to write to; by default the folder of runs if there is just one, else runs/comparison.
        overwrite: Whether to replace existing files. A folder's own, unedited comparison is always updated.
    """
    paths = [user_path(run) for run in runs]
    found = {run.path.resolve(): run for path in paths for run in _runs_in(path)}
    if not any(run.started for run in found.values()):
        raise UserError("There is nothing to compare. Give run folders that have started to train.")
    default = paths[0] if len(paths) == 1 and not _is_run(paths[0]) else Path("runs", "comparison")
    folder = out_folder(out) if out else default
    comparison = Comparison(list(found.values()), folder, baseline)
    is_own = {run.path.resolve() for run in _runs_within(folder)} == found.keys()
    files = comparison.page_file, comparison.csv_file, comparison.table_file, comparison.curves_file
    with claiming(files, overwrite or (is_own and is_replaceable(folder))):
        strips = _strips(comparison)  # first, so that stopping this slow step changes no file
        tables.write_csv(tables.results_table(comparison), comparison.csv_file)
        if comparison.measures:
            latex.write_table(comparison)
            curves.write_curves(comparison)
        else:  # those of an earlier comparison would pass for this one's
            comparison.table_file.unlink(missing_ok=True)
            comparison.curves_file.unlink(missing_ok=True)
        _write_page(comparison, strips)
    _log_to_wandb(comparison)
    say("\n".join(f"Wrote {file}" for file in files if file.exists()))
    return comparison


def is_replaceable(folder: Path) -> bool:
    """Return whether a comparison there is as we wrote it. A spreadsheet drops the header's quotes."""
    page = folder / PAGE
    marks = {page: b"<title>Comparison of ", folder / CSV: b'"experiment","score",'}
    if any(file.is_file() and mark not in file.read_bytes()[:300] for file, mark in marks.items()):
        return False
    return all(page.is_file() and checksum.encode() in page.read_bytes() for checksum in _checksums(folder))


def _checksums(folder: Path) -> list[str]:
    """Hash the LaTeX table and the curves. The page keeps these, so that an edit of either shows."""
    files = filter(Path.is_file, (folder / TABLE, folder / CURVES))
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


def _is_run(path: Path) -> bool:
    return Run(path).started or (path / PLANNED).is_file()


def _runs_within(folder: Path) -> list[Run]:
    return [Run(path) for path in sorted(filter(_is_run, (*folder.glob("*/"), *folder.glob("*/*/"))))]


def _runs_in(path: Path) -> list[Run]:
    if not (runs := [Run(path)] if _is_run(path) else _runs_within(path)):
        raise UserError(f"{path} is not a run folder, and holds none.")
    return runs


def _write_page(comparison: Comparison, strips: dict[History, Any]) -> None:
    """Fill in page.html, which has no script and nothing to fetch."""
    template = Template((resources.files(__package__) / "page.html").read_text("utf-8"), autoescape=True)
    checksums = _checksums(comparison.page_file.parent)
    page = template.render(comparison=comparison, strips=strips, sums=checksums, tables=tables, curves=curves)
    write_text(comparison.page_file, page)


def _strips(comparison: Comparison) -> dict[History, Any]:
    strips = {}
    with progress("Drawing samples", len(comparison.runs), "runs") as advance:
        for run in comparison.runs:
            strips[run] = _strip(run)
            advance(1)
    return strips


def _strip(run: History) -> dict[str, Any] | None:
    """Draw a row of samples from the run's latest model, if it has one."""
    try:
        model = run.run.load("cpu")  # the GPUs may be full of runs that are still training
    except UserError as error:
        warn(f"{run.name} has no samples: {error}")  # it names a path, so it stays off the page
        return None
    picture, file = model.grid(SEEDS, len(SEEDS)), io.BytesIO()
    picture.thumbnail((LARGEST_SAMPLE * len(SEEDS), LARGEST_SAMPLE))
    picture.save(file, "PNG")
    png = base64.b64encode(file.getvalue()).decode()
    classes = [name for seed in SEEDS if (name := model.label_name(None, seed)) is not None]
    return {"png": png, "kimg": model.about["kimg"], "classes": classes}


def _log_to_wandb(comparison: Comparison) -> None:
    """Log with the settings of the most private run, since the tables cover every run."""
    settings = min(
        (run.experiment.wandb for run in comparison.runs), key=lambda each: PRIVATE_FIRST.index(each.mode)
    )
    if settings.mode == "disabled":
        return
    wandb, folder = import_wandb(), comparison.page_file.parent
    settings = replace(settings, name="comparison", group=public_name(folder.resolve().name), tags=())
    reports = {
        "comparison": tables.results_table(comparison),
        "rankings": tables.rankings_table(comparison),
        "differences": tables.differences_table(comparison),
    }
    try:
        with open_session(settings, folder, job_type="comparison") as session:
            for key, table in reports.items():
                session.log({key: wandb.Table(list(table.columns), [list(row) for row in table.rows])})
            for measure, title in comparison.measures.items():
                session.log({f"curves/{title}": wandb.Image(curves.curves_picture(comparison, measure))})
    except (OSError, UserError, wandb.Error) as error:  # the comparison is written already
        warn(f"W&B did not get the comparison: {error}")
