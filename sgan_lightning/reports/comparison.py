"""Ranks experiments at equal kimg and at equal time, and tests their differences from a baseline."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from scipy.stats import t as student_t

from sgan_lightning.config.paths import public_name
from sgan_lightning.errors import UserError
from sgan_lightning.reports.histories import Group, History, Measure, Reading, Result, shared_name
from sgan_lightning.runs import Run

PAGE, CSV, TABLE, CURVES = "comparison.html", "comparison.csv", "table.tex", "curves.pdf"
CONFIDENCE = 0.95


class Difference(NamedTuple):
    """An experiment's score minus the baseline's, over the seeds that both have, with its interval."""

    verdict: Literal["better", "worse", "indistinguishable", "too few seeds"]
    pairs: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None


def paired_difference(result: Result, baseline: Result) -> Difference:
    """Subtract the scores seed by seed, which removes the luck that runs with one seed have in common.

    The interval is Student's, as in a paired t-test.
    """
    gaps = [result.values[seed] - baseline.values[seed] for seed in result.values.keys() & baseline.values]
    if (pairs := len(gaps)) < 2:
        return Difference("too few seeds", pairs, *gaps)
    mean, error = statistics.fmean(gaps), statistics.stdev(gaps) / math.sqrt(pairs)
    margin = float(student_t.ppf((1 + CONFIDENCE) / 2, pairs - 1)) * error
    interval = mean, mean - margin, mean + margin
    if abs(mean) <= margin:
        return Difference("indistinguishable", pairs, *interval)
    is_better = (mean > 0) == (result.measure.better == "higher")
    return Difference("better" if is_better else "worse", pairs, *interval)


@dataclass(frozen=True)
class Ranking:
    """The experiments' results for one score, after so many kimg or seconds of training."""

    measure: Measure
    equal: Literal["kimg", "seconds"]
    at: float
    ranked: list[Result]  # the best comes first
    unranked: list[Result]
    baseline: Result | None  # None if it is not among the ranked

    @cached_property
    def differences(self) -> dict[Result, Difference]:
        others = [result for result in self.ranked if result is not self.baseline]
        return {result: paired_difference(result, self.baseline) for result in others if self.baseline}


class Comparison:
    """Runs grouped by experiment, with their results and rankings. `compare` returns one."""

    def __init__(self, runs: Sequence[Run], folder: Path, baseline: str | None = None) -> None:
        self.page_file, self.csv_file = folder / PAGE, folder / CSV
        self.table_file, self.curves_file = folder / TABLE, folder / CURVES
        named = list(zip(runs, _numbered(run.path.resolve().name for run in runs), strict=True))
        self.runs = [History(run, name) for run, name in named if run.started]
        self.not_started = [public_name(name) for run, name in named if not run.started]
        groups = {group.name: group for group in self.groups}
        if baseline is not None and baseline not in groups:
            raise UserError(f"No experiment is called '{baseline}'. Choose from: {', '.join(groups)}.")
        self.baseline = None if baseline is None else groups[baseline]

    @cached_property
    def differences(self) -> list[str]:
        """The settings that differ among the runs that have them."""
        values = defaultdict(set)
        for run in self.runs:
            for key, value in run.settings.items():
                values[key].add(value)
        return [key for key, seen in values.items() if len(seen) > 1]

    @cached_property
    def groups(self) -> list[Group]:
        members, seen = defaultdict(list), Counter[tuple[str, int]]()
        for run in self.runs:
            # A second run with the same seed is not an independent sample, so it starts another group.
            seen[run.identity, run.seed] += 1
            members[run.identity, seen[run.identity, run.seed]].append(run)
        names = _numbered(map(shared_name, members.values()))
        return [Group(name, runs) for name, runs in zip(names, members.values(), strict=True)]

    @cached_property
    def measures(self) -> dict[Measure, str]:
        """The scores, each with a title that tells its protocol from others. The trustworthy come first."""
        readings = [item for run in self.runs for item in run.readings.items()]
        too_good = {
            measure for measure, some in readings if any(each.extractor_used_in_training for each in some)
        }
        measures = list(dict(readings))
        titles = _numbered((measure.name for measure in measures), "{} (protocol {})")
        return dict(sorted(zip(measures, titles, strict=True), key=lambda item: item[0] in too_good))

    @cached_property
    def results(self) -> list[Result]:
        results = []
        for measure in self.measures:
            for group in self.groups:
                by_kimg: dict[float, dict[int, Reading]] = defaultdict(dict)
                for run in group.runs:
                    for reading in run.readings.get(measure, ()):
                        by_kimg[reading.kimg][run.seed] = reading
                results += [Result(group, measure, by_kimg[kimg]) for kimg in sorted(by_kimg)]
        return results

    @cached_property
    def rankings(self) -> dict[Measure, list[Ranking]]:
        """Each score's ranking at equal kimg and, if there are several experiments, at equal time."""
        ways = [self._at_equal_kimg, self._at_equal_time][: len(self.groups)]
        return {measure: [rank(measure) for rank in ways] for measure in self.measures}

    def _at_equal_kimg(self, measure: Measure) -> Ranking:
        """Rank at the latest kimg that the most groups share.

        Groups with a finished run count first, or one that failed early would hold the rest back.
        """
        results = [result for result in self.results if result.measure == measure]
        settled = [result for result in results if result.group.unfinished < len(result.group.runs)]
        votes = Counter(result.kimg for result in settled or results)
        kimg = max(votes, key=lambda kimg: (votes[kimg], kimg))
        shown = {result.group: result for result in sorted(results, key=lambda result: result.kimg == kimg)}
        return self._rank(list(shown.values()), "kimg", kimg)

    def _at_equal_time(self, measure: Measure) -> Ranking:
        """Rank at the time of the last score of the quickest finished run."""
        runs = [run for run in self.runs if measure in run.readings]
        settled = [run for run in runs if run.finished] or runs
        seconds, results = min(run.readings[measure][-1].seconds for run in settled), []
        for group in self.groups:
            by_seed = {run.seed: each for run in group.runs if (each := run.reading_after(seconds, measure))}
            if by_seed:
                results.append(Result(group, measure, by_seed))
        return self._rank(results, "seconds", seconds)

    def _rank(self, results: list[Result], equal: Literal["kimg", "seconds"], at: float) -> Ranking:
        """Sort the results. A score whose extractor was used in training counts only if all are such."""
        measure = results[0].measure
        ranked = [result for result in results if result.count and (equal == "seconds" or result.kimg == at)]
        if not all(result.extractor_used_in_training for result in self.results):
            ranked = [result for result in ranked if not result.extractor_used_in_training]
        ranked.sort(key=lambda result: result.mean or 0, reverse=measure.better == "higher")
        baseline = next((result for result in ranked if self.baseline in (None, result.group)), None)
        return Ranking(measure, equal, at, ranked, [each for each in results if each not in ranked], baseline)


def _numbered(names: Iterable[str], pattern: str = "{} ({})") -> list[str]:
    """Number the names that repeat."""
    names, seen = list(names), Counter[str]()
    totals, distinct = Counter(names), []
    for name in names:
        seen[name] += 1
        distinct.append(pattern.format(name, seen[name]) if totals[name] > 1 else name)
    return distinct
