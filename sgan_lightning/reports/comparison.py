"""Finds what differs among runs, and averages their scores over seeds at equal kimg."""

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sgan_lightning.config.paths import public_name
from sgan_lightning.config.sections import COLLECTIONS
from sgan_lightning.models.downloads import is_address
from sgan_lightning.runs import Run

PAGE, CSV = "comparison.html", "comparison.csv"


@dataclass(frozen=True)
class Measure:
    """A score under one protocol. Only values of equal measures are averaged or ranked together."""

    name: str
    better: Literal["higher", "lower"]
    protocol: str


class Reading(NamedTuple):
    kimg: float  # when the score was due, which is equal in runs whose batches differ
    seconds: float
    value: float | None  # None if it was not finite
    caveat: str | None
    extractor_used_in_training: bool  # which makes the score too good


class History:
    """What a comparison reads from one run folder."""

    def __init__(self, run: Run, name: str) -> None:
        self.run, self.name = run, public_name(name)
        self.experiment, self.rows, self.finished = run.experiment, run.rows, run.finished
        self.seed: int = self.experiment.config["seed"]
        last = self.rows[-1] if self.rows else {}
        self.kimg: float = last.get("kimg", 0)
        self.seconds: float = last.get("seconds", 0)
        self.warnings = [(row["kimg"], text) for row in self.rows for text in row.get("warnings", ())]

    @cached_property
    def readings(self) -> dict[Measure, list[Reading]]:
        found: dict[Measure, dict[float, Reading]] = defaultdict(dict)
        for row in self.rows:
            for name in (key for key in row if f"{key}/protocol" in row):
                measure, kimg = Measure(name, row[f"{name}/better"], row[f"{name}/protocol"]), row["due_kimg"]
                caveat, too_good = row.get(f"{name}/caveat"), row.get(f"{name}/flattered", False)
                found[measure][kimg] = Reading(kimg, row.get("seconds", 0), row[name], caveat, too_good)
        return {measure: sorted(by_kimg.values()) for measure, by_kimg in found.items()}

    @cached_property
    def identity(self) -> str:
        """A key that is equal for runs that differ only in their seed, or in nothing that they learn from."""
        digests = self.run.record.get("digests") or self.experiment.digests()
        origin = self.experiment.train.init_from
        # An address is recorded without its query, which may be what chose the model.
        paths = [digests, self.run.record.get("origin") if origin and is_address(origin) else origin]
        learning = self.experiment.learning_settings() | {"seed": None}
        return json.dumps([learning, paths, self.run.record["data"]["fingerprint"]], sort_keys=True)

    @cached_property
    def settings(self) -> dict[str, str]:
        """The settings by dotted path, as text with no local path. A collection is also listed as a whole."""
        config, data = self.experiment.shareable(), self.run.record["data"]
        settings = {"data": f"{data['images']:,} images, {data['fingerprint'][:8]}"}
        for section in (section for section in config if section != "wandb"):
            if section in COLLECTIONS:
                settings[section] = ", ".join(config[section]) or "none"
            for key, value in _leaves(section, config[section]):
                settings[key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return settings


def _leaves(key: str, node: Any) -> list[tuple[str, Any]]:
    """List a section's settings. One whose value is a mapping, such as a schedule, stays whole."""
    depth = 2 if key.partition(".")[0] in COLLECTIONS else 1
    if not isinstance(node, dict) or key.count(".") == depth:
        return [(key, node)]
    return [leaf for name, child in node.items() for leaf in _leaves(f"{key}.{name}", child)]


@dataclass(frozen=True, eq=False)
class Group:
    """One experiment, with a run for each of its seeds."""

    name: str
    runs: list[History]

    @property
    def unfinished(self) -> int:
        return sum(not run.finished for run in self.runs)


class Result:
    """A group's score at one kimg, over the seeds that have a finite one there."""

    def __init__(self, group: Group, measure: Measure, kimg: float, readings: list[Reading]) -> None:
        self.group, self.measure, self.kimg, self.readings = group, measure, kimg, readings
        self.values = [reading.value for reading in readings if reading.value is not None]
        self.count = len(self.values)
        self.not_finite = len(readings) - self.count
        self.mean = statistics.fmean(self.values) if self.count else None
        self.deviation = statistics.stdev(self.values) if self.count > 1 else None
        self.seconds = statistics.fmean(reading.seconds for reading in readings)
        self.extractor_used_in_training = any(reading.extractor_used_in_training for reading in readings)


class Comparison:
    """Runs grouped by experiment, with their results. `compare` returns one."""

    def __init__(self, runs: Sequence[Run], folder: Path) -> None:
        self.page_file, self.csv_file = folder / PAGE, folder / CSV
        named = list(zip(runs, _numbered(run.path.resolve().name for run in runs), strict=True))
        self.runs = [History(run, name) for run, name in named if run.started]
        self.not_started = [public_name(name) for run, name in named if not run.started]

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
        names = _numbered(map(_shared_name, members.values()))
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
                by_kimg = defaultdict(list)
                for reading in (reading for run in group.runs for reading in run.readings.get(measure, ())):
                    by_kimg[reading.kimg].append(reading)
                results += [Result(group, measure, kimg, by_kimg[kimg]) for kimg in sorted(by_kimg)]
        return results

    def ranking(self, measure: Measure) -> tuple[list[Result], list[Result]]:
        """Return the groups' results at one kimg, best first, and the results that cannot be ranked.

        That kimg is the latest that the most groups share. Groups with a finished run count first, or one
        that failed early would hold the rest back. A score whose extractor was used in training is
        ranked only if there is no other kind.
        """
        results = [result for result in self.results if result.measure == measure]
        settled = [result for result in results if result.group.unfinished < len(result.group.runs)]
        votes = Counter(result.kimg for result in settled or results)
        kimg = max(votes, key=lambda kimg: (votes[kimg], kimg))
        shown = {result.group: result for result in sorted(results, key=lambda result: result.kimg == kimg)}
        ranked = [result for result in shown.values() if result.kimg == kimg and result.count]
        if not all(result.extractor_used_in_training for result in self.results):
            ranked = [result for result in ranked if not result.extractor_used_in_training]
        ranked.sort(key=lambda result: result.mean or 0, reverse=measure.better == "higher")
        return ranked, [result for result in shown.values() if result not in ranked]


def _shared_name(runs: Sequence[History]) -> str:
    if len(runs) == 1:
        return runs[0].name
    stem, *others = {re.sub(r"[_-]?seed[_-]?\d+", "", run.name).strip("_-") for run in runs}
    return stem if stem and not others else f"{runs[0].name} and {len(runs) - 1} more"


def _numbered(names: Iterable[str], pattern: str = "{} ({})") -> list[str]:
    """Number the names that repeat."""
    names, seen = list(names), Counter[str]()
    totals, distinct = Counter(names), []
    for name in names:
        seen[name] += 1
        distinct.append(pattern.format(name, seen[name]) if totals[name] > 1 else name)
    return distinct
