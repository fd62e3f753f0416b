"""Lays out a comparison as tables, which the terminal, the page, the CSV file, LaTeX and W&B share."""

import csv
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from sgan_lightning.files import replacing, spreadsheet_text
from sgan_lightning.reports.comparison import CONFIDENCE, Comparison, Difference, Ranking
from sgan_lightning.reports.histories import Group, Measure, Result

NO_SCORES = "No run has a score yet. Scores come from the `metrics` of a run's config."
VERDICTS = {
    "better": "* Better than {baseline}: {names}.",
    "worse": "* Worse than {baseline}: {names}.",
    "indistinguishable": "These seeds cannot tell {baseline} from {names}. That does not make them equal.",
    "too few seeds": "There are too few seeds to tell {baseline} from {names}. "
    "Train each with the same seeds, at least two and better five, as with --grid seed=0,1,2,3,4.",
}


@dataclass(frozen=True)
class ReportTable:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()


def sizes(group: Group) -> str:
    """Return how many parameters the generator and the discriminator have, such as "1.2M + 0.8M"."""
    known = max((run.parameters for run in group.runs), key=len)
    counts = map(known.get, ("generator", "discriminator"))
    return " + ".join("–" if count is None else f"{_rounded(count / 1e6)}M" for count in counts)


def runs_table(comparison: Comparison) -> ReportTable:
    rows = []
    for group in comparison.groups:
        for run in group.runs:
            state = "finished" if run.finished else f"unfinished, of {run.experiment.train.kimg:g} kimg"
            time = timedelta(seconds=round(run.seconds))
            rows.append([run.name, state, f"{run.kimg:g}", str(time), sizes(group)])
    rows += [[name, "not started", "", "", ""] for name in comparison.not_started]
    notes = [f"{run.name} at {kimg:g} kimg: {text}" for run in comparison.runs for kimg, text in run.warnings]
    return ReportTable("Runs", ["Run", "State", "kimg", "Time", "Parameters (G + D)"], rows, notes)


def differences_table(comparison: Comparison) -> ReportTable:
    """List the settings that differ, with experiments as rows or columns, whichever is narrower."""
    keys, groups = comparison.differences, comparison.groups
    if not keys:
        return ReportTable("What differs", [], [], ["The runs have the same settings."])
    lines = [["Experiment", *keys]]
    for group in groups:
        values = (dict.fromkeys(run.settings.get(key, "–") for run in group.runs) for key in keys)
        lines.append([group.name, *map(", ".join, values)])
    if len(keys) > len(groups):
        lines[0][0] = "Setting"
        lines = [list(line) for line in zip(*lines, strict=True)]
    return ReportTable("What differs", lines[0], lines[1:])


def ranking_tables(comparison: Comparison, measure: Measure) -> list[ReportTable]:
    return [ranking_table(comparison, ranking) for ranking in comparison.rankings[measure]]


def ranking_table(comparison: Comparison, ranking: Ranking) -> ReportTable:
    """Lay out a ranking, with notes that say in words what its seeds show."""
    measure, results, notes = ranking.measure, ranking.ranked + ranking.unranked, _verdicts(ranking)
    if comparison.baseline and not ranking.baseline:
        notes.append(
            f"There are no differences, because the baseline {comparison.baseline.name} has no rank."
        )
    if ranking.equal == "kimg":
        point = f"at {ranking.at:g} kimg"
        caveats = {reading.caveat or "" for result in results for reading in result.readings}
        notes += [f"Protocol: {measure.protocol}", *sorted(caveats - {""})]
    else:
        point = f"after {_seconds(ranking.at)} seconds"
        scored = (group for group in comparison.groups if any(measure in run.readings for run in group.runs))
        if missing := [group.name for group in scored if group not in {result.group for result in results}]:
            advice = "A run needs one before and one after it: lower train.evaluate_every_kimg."
            notes.append(f"There is no score at this time for {', '.join(missing)}. {advice}")
    rows = [[str(rank), *_cells(result, ranking)] for rank, result in enumerate(ranking.ranked, 1)]
    rows += [["–", *_cells(result, ranking)] for result in ranking.unranked]
    return ReportTable(
        f"{comparison.measures[measure]} {point}, {measure.better} is better",
        ["Rank", "Experiment", "kimg", "Seconds", "Seeds", "Score", "Difference", "Note"],
        rows if ranking.equal == "kimg" or len(rows) > 1 else [],
        notes,
    )


def _verdicts(ranking: Ranking) -> list[str]:
    differences, notes = ranking.differences, []
    for verdict, sentence in VERDICTS.items():
        names = [result.group.name for result, each in differences.items() if each.verdict == verdict]
        if names and ranking.baseline:
            notes.append(sentence.format(baseline=ranking.baseline.group.name, names=", ".join(names)))
    if any(each.low is not None for each in differences.values()) and ranking.equal == "kimg":
        notes.append(
            f"Scores are means ± standard deviations. Differences are paired by seed, with {CONFIDENCE:.0%} "
            f"intervals, so chance alone gives a * to one in {1 / (1 - CONFIDENCE):.0f}."
        )
    return notes


def rankings_table(comparison: Comparison) -> ReportTable:
    """List the ranked results of every score, with numbers as numbers."""
    numbers, rows = ("kimg", "seconds", "mean", "deviation", "count"), []
    for ranking in (ranking for rankings in comparison.rankings.values() for ranking in rankings):
        for rank, result in enumerate(ranking.ranked, 1):
            names = comparison.measures[ranking.measure], ranking.equal, rank, result.group.name
            cells = [*names, sizes(result.group), *(getattr(result, name) for name in numbers)]
            difference = ranking.differences.get(result, [None] * len(Difference._fields))
            rows.append([*cells, ranking.baseline and ranking.baseline.group.name, *difference])
    columns = ["score", "equal", "rank", "experiment", "parameters", *numbers, "baseline"]
    return ReportTable("Rankings", [*columns, "verdict", "pairs", "difference", "low", "high"], rows)


def results_table(comparison: Comparison) -> ReportTable:
    """List every score at every kimg, with numbers as numbers."""
    numbers = ("kimg", "seconds", "mean", "deviation", "count", "not_finite")
    rows = []
    for result in comparison.results:
        group, measure = result.group, result.measure
        cells = [group.name, comparison.measures[measure], *(getattr(result, name) for name in numbers)]
        about = [group.unfinished, measure.better, measure.protocol, result.extractor_used_in_training]
        rows.append(cells + about)
    columns = ["experiment", "score", *numbers, "unfinished", "better", "protocol", "flattered"]
    return ReportTable("Results", columns, rows)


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
    rankings = [table for measure in comparison.measures for table in ranking_tables(comparison, measure)]
    rankings = rankings or [ReportTable("Scores", [], [], [NO_SCORES])]
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # so that no name is folded, which a script or a reader may copy
    for table in runs_table(comparison), differences_table(comparison), *rankings:
        console.print(table.title, style="bold underline")
        drawn = Table(*(Column(name, overflow="fold") for name in table.columns), box=None, pad_edge=False)
        for row in table.rows:
            drawn.add_row(*row)
        if table.rows:
            console.print(drawn)
        console.print(*table.notes, "", sep="\n")


def _cells(result: Result, ranking: Ranking) -> list[str]:
    places = _decimal_places(ranking.ranked or [result])

    def number(value: float | None, sign: str = "") -> str:
        return "–" if value is None else f"{value:{sign}.{places}f}".replace("-", "−")

    score = number(result.mean) + f" ± {number(result.deviation)}" * (result.count > 1)
    difference = "baseline" if result is ranking.baseline and ranking.differences else "–"
    if gap := ranking.differences.get(result):
        interval = f" [{number(gap.low)}, {number(gap.high)}]" * (gap.low is not None)
        difference = number(gap.mean, "+") + interval + "*" * (gap.verdict in ("better", "worse"))
    counts = {"unfinished": result.group.unfinished, "not finite": result.not_finite}
    notes = [f"{count} {what}" for what, count in counts.items() if count]
    if gap and ranking.baseline and gap.pairs < max(result.count, ranking.baseline.count, 2):
        notes.append(f"{gap.pairs} paired" if gap.pairs > 1 else "too few seeds")
    notes += ["extractor used in training"] * result.extractor_used_in_training
    kimg = f"{result.kimg:g}" if ranking.equal == "kimg" else _rounded(result.kimg)
    cells = [kimg, _seconds(result.seconds), str(result.count), score, difference]
    return [result.group.name, *cells, ", ".join(notes)]


def _decimal_places(results: Sequence[Result]) -> int:
    """Choose enough places for three digits of a typical mean, and one of a typical deviation."""
    means = [abs(result.mean) / 100 for result in results if result.mean]
    deviations = [result.deviation for result in results if result.deviation]
    smallest = min(statistics.median(values or [0.1]) for values in (means, deviations))
    return min(max(-math.floor(math.log10(smallest)), 1), 6)


def _seconds(seconds: float) -> str:
    return f"{seconds:,.{int(seconds < 10)}f}"


def _rounded(value: float) -> str:
    """Write three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):g}"
