"""What a comparison reads from one run folder."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from sgan_lightning.config.paths import public_name
from sgan_lightning.config.sections import COLLECTIONS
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
    flattered: bool  # scored by a network that the run also trained against


class History:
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
                found[measure][kimg] = Reading(
                    kimg,
                    row.get("seconds", 0),
                    row[name],
                    row.get(f"{name}/caveat"),
                    row.get(f"{name}/flattered", False),
                )
        return {measure: sorted(by_kimg.values()) for measure, by_kimg in found.items()}

    @cached_property
    def identity(self) -> str:
        """Equal for runs that differ only in their seed, or in nothing that they learn from."""
        digests = self.run.record.get("digests") or self.experiment.digests()
        paths = [digests, self.experiment.train.init_from]
        learning = self.experiment.learning_settings() | {"seed": None}
        return json.dumps([learning, paths, self.run.record["data"]["fingerprint"]], sort_keys=True)

    @cached_property
    def settings(self) -> dict[str, str]:
        """By dotted path, as text with no local path. A collection is also listed as a whole."""
        config, data = self.experiment.shareable(), self.run.record["data"]
        settings = {"data": f"{data['images']:,} images, {data['fingerprint'][:8]}"}
        for section in (section for section in config if section != "wandb"):
            if section in COLLECTIONS:
                settings[section] = ", ".join(config[section]) or "none"
            for key, value in _leaves(section, config[section]):
                settings[key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return settings


def _leaves(key: str, node: Any) -> list[tuple[str, Any]]:
    """A setting whose value is a mapping, such as a schedule, stays whole."""
    depth = 2 if key.partition(".")[0] in COLLECTIONS else 1
    if not isinstance(node, dict) or key.count(".") == depth:
        return [(key, node)]
    return [leaf for name, child in node.items() for leaf in _leaves(f"{key}.{name}", child)]
