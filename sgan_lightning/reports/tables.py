"""Lays out a comparison as tables, which the terminal, the page, the CSV file and W&B share."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from sgan_lightning.files import replacing, spreadsheet_text
from sgan_lightning.reports.comparison import Comparison, Measure, Result

NO_SCORES = "No run has a score yet. Scores come from the `metrics` of a run's config."


@dataclass(frozen=True)
class ReportTable:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()


def runs_table(comparison: Comparison) -> ReportTable:
    rows = []
    for run in comparison.runs:
        state = "finished" if run.finished else f"unfinished, of {run.experiment.train.kimg:g} kimg"
        rows.append([run.name, state, f"{run.kimg:g}", str(timedelta(seconds=round(run.seconds)))])
    rows += [[name, "not started", "", ""] for name in comparison.not_started]
    notes = [f"{run.name} at {kimg:g} kimg: {text}" for run in comparison.runs for kimg, text in run.warnings]
    return ReportTable("Runs", ["Run", "State", "kimg", "Time"], rows, notes)


def differences_table(comparison: Comparison) -> ReportTable:
    """List the settings that differ, with runs as rows or columns, whichever is narrower."""
    keys, runs = comparison.differences, comparison.runs
    if not keys:
        return ReportTable("What differs", [], [], ["The runs have the same settings."])
    lines = [["Run", *keys], *([run.name, *(run.settings.get(key, "–") for key in keys)] for run in runs)]
    if len(keys) > len(runs):
        lines[0][0] = "Setting"
        lines = [list(line) for line in zip(*lines, strict=True)]
    return ReportTable("What differs", lines[0], lines[1:])


def ranking_table(comparison: Comparison, measure: Measure) -> ReportTable:
    ranked, unranked = comparison.ranking(measure)
    rows = [[str(rank), *_cells(result)] for rank, result in enumerate(ranked, 1)]
    rows += [["–", *_cells(result)] for result in unranked]
    caveats = {reading.caveat or "" for result in ranked + unranked for reading in result.readings}
    return ReportTable(
        f"{comparison.measures[measure]}, {measure.better} is better",
        ["Rank", "Experiment", "kimg", "Mean", "Deviation", "Seeds", "Note"],
        rows,
        [f"Protocol: {measure.protocol}", *sorted(caveats - {""})],
    )


def results_table(comparison: Comparison) -> ReportTable:
    """List every score at every kimg, with numbers as numbers."""
    numbers = ("kimg", "seconds", "mean", "deviation", "count", "not_finite")
    rows = [
        [
            result.group.name,
            comparison.measures[result.measure],
            *(getattr(result, name) for name in numbers),
            result.group.unfinished,
            result.measure.better,
            result.measure.protocol,
            result.extractor_used_in_training,
        ]
        for result in comparison.results
    ]
    return ReportTable(
        "Results", ["experiment", "score", *numbers, "unfinished", "better", "protocol", "flattered"], rows
    )


def write_csv(table: ReportTable, path: Path) -> None:
    # Excel needs the byte-order mark to read UTF-8.
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        lines = (
            [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in line]
            for line in (table.columns, *table.rows)
        )
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(lines)


def show(comparison: Comparison) -> None:
    """Print the runs, their differences and their rankings."""
    rankings = [ranking_table(comparison, measure) for measure in comparison.measures]
    tables = [runs_table(comparison), differences_table(comparison)]
    console = Console(markup=False, emoji=False, highlight=False)
    for table in tables + (rankings or [ReportTable("Scores", [], [], [NO_SCORES])]):
        console.print(table.title, style="bold underline")
        drawn = Table(*(Column(name, overflow="fold") for name in table.columns), box=None, pad_edge=False)
        for row in table.rows:
            drawn.add_row(*row)
        if table.rows:
            console.print(drawn)
        console.print(*table.notes, "", sep="\n", style="dim")


def _cells(result: Result) -> list[str]:
    counts = {"unfinished": result.group.unfinished, "not finite": result.not_finite}
    notes = [f"{count} {what}" for what, count in counts.items() if count]
    notes += ["extractor used in training"] * result.extractor_used_in_training
    return [
        result.group.name,
        f"{result.kimg:g}",
        "–" if result.mean is None else f"{result.mean:.5g}",
        "–" if result.deviation is None else f"{result.deviation:.3g}",
        str(result.count),
        ", ".join(notes),
    ]
