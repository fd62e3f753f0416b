"""Reads the runs of a comparison, groups them by experiment, and averages their scores over seeds."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from sgan_lightning.config.paths import public_name
from sgan_lightning.config.sections import COLLECTIONS
from sgan_lightning.models.downloads import is_address
from sgan_lightning.runs import Run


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
        self.parameters: dict[str, int] = run.record.get("parameters", {})  # earlier releases kept none
        last = self.rows[-1] if self.rows else {}
        self.kimg: float = last.get("kimg", 0)
        self.seconds: float = last.get("seconds", 0)
        self.warnings = [(row["kimg"], text) for row in self.rows for text in row.get("warnings", ())]

    @cached_property
    def readings(self) -> dict[Measure, list[Reading]]:
        found: dict[Measure, dict[float, Reading]] = defaultdict(dict)
        seconds = 0.0
        for row in self.rows:
            seconds = max(seconds, row.get("seconds", 0))  # a score made on resuming may have no time
            for name in (key for key in row if f"{key}/protocol" in row):
                measure, kimg = Measure(name, row[f"{name}/better"], row[f"{name}/protocol"]), row["due_kimg"]
                caveat, too_good = row.get(f"{name}/caveat"), row.get(f"{name}/flattered", False)
                found[measure][kimg] = Reading(kimg, seconds, row[name], caveat, too_good)
        return {measure: sorted(by_kimg.values()) for measure, by_kimg in found.items()}

    def reading_after(self, seconds: float, measure: Measure) -> Reading | None:
        """Interpolate the score after so many seconds of training, if the run has one on either side."""
        readings = self.readings.get(measure)
        if not readings or not readings[0].seconds <= seconds <= readings[-1].seconds:
            return None
        kimgs, times, values = np.array([each[:3] for each in readings], float).T  # None becomes NaN
        kimg, value = (float(np.interp(seconds, times, each)) for each in (kimgs, values))
        return readings[-1]._replace(kimg=kimg, seconds=seconds, value=None if np.isnan(value) else value)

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


def shared_name(runs: Sequence[History]) -> str:
    """Name an experiment after its runs: ours_seed-0 and ours_seed-1 give "ours", as do ours/0 and ours/1."""
    if len(runs) == 1:
        return runs[0].name
    paths = [run.run.path.resolve() for run in runs]
    names = [re.sub(r"[_-]?seed[_-]?\d+", "", path.name) for path in paths]
    for ending in ("$", r"([_ .-]s)?\d+$", r"-[0-9a-f]{6}$"):  # a sweep ends an unusual name with a hash
        stems = [re.sub(ending, "", name).strip("_ .-") for name in names]
        stem, *others = {stem or path.parent.name for stem, path in zip(stems, paths, strict=True)}
        if not others:
            return public_name(stem)
    return f"{runs[0].name} and {len(runs) - 1} more"


class Result:
    """A group's score at one point of training, over the seeds that have a finite one there."""

    def __init__(self, group: Group, measure: Measure, by_seed: dict[int, Reading]) -> None:
        self.group, self.measure, self.readings = group, measure, list(by_seed.values())
        self.values = {seed: reading.value for seed, reading in by_seed.items() if reading.value is not None}
        self.count = len(self.values)
        self.not_finite = len(by_seed) - self.count
        self.mean = statistics.fmean(self.values.values()) if self.count else None
        self.deviation = statistics.stdev(self.values.values()) if self.count > 1 else None
        self.kimg = statistics.mean(each.kimg for each in self.readings)  # unlike fmean, this is exact
        self.seconds = statistics.fmean(reading.seconds for reading in self.readings)
        self.extractor_used_in_training = any(each.extractor_used_in_training for each in self.readings)
