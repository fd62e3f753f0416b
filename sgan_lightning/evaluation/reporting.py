"""Scores as JSON, as a table and as pictures."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from sgan_lightning.files import replacing
from sgan_lightning.images import to_picture
from sgan_lightning.interfaces.metric import Score


def as_json(score: Score) -> dict[str, Any]:
    """Return all of a score but its picture. JSON has no NaN, so a diverged model's value is null."""
    return {
        "value": _finite(score.value),
        "spread": _finite(score.spread),
        "higher_is_better": score.higher_is_better,
        "caveat": score.caveat,
        "flattered": score.extractor_used_in_training,
        "protocol": score.protocol,
    }


def as_columns(scores: Mapping[str, Score]) -> dict[str, Any]:
    """Return the scores as one flat row, so that W&B or a data frame can filter by protocol."""
    columns: dict[str, Any] = {}
    for name, score in scores.items():
        columns[name] = _finite(score.value)
        columns[f"{name}/better"] = "higher" if score.higher_is_better else "lower"
        columns[f"{name}/protocol"] = "; ".join(
            f"{key}={value}" for key, value in sorted(score.protocol.items())
        )
        if score.caveat:
            columns[f"{name}/caveat"] = score.caveat
        if score.extractor_used_in_training:
            columns[f"{name}/flattered"] = True
    return columns


def as_text(score: Score) -> str:
    spread = "" if score.spread is None else f" ± {score.spread:.2g}"
    return f"{score.value:.5g}{spread}" + " (extractor used in training)" * score.extractor_used_in_training


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def as_table(scores: Mapping[str, Score]) -> Group:
    """Make a table with a row for each score, and below it the part of the protocol that all share."""
    protocols = [[f"{key}={value}" for key, value in score.protocol.items()] for score in scores.values()]
    shared = [item for item in protocols[0] if all(item in protocol for protocol in protocols)]
    table = Table(box=None, pad_edge=False)
    for heading in ("Score", "Value", "Better"):
        table.add_column(heading, no_wrap=True)
    table.add_column(overflow="fold", style="dim")
    for (name, score), protocol, above in zip(scores.items(), protocols, [None, *protocols], strict=False):
        own = "; ".join(item for item in protocol if item not in shared)
        own = "as above" if own and protocol == above else own
        table.add_row(Text(name), as_text(score), "higher" if score.higher_is_better else "lower", Text(own))
    return Group(table, Text(f"\nProtocol: {'; '.join(shared)}", style="dim"))


def picture_file(folder: Path, name: str, suffix: str = "") -> Path:
    return folder / f"{name.replace('/', '-')}{suffix}.png"


def save_pictures(scores: Mapping[str, Score], folder: Path, suffix: str = "") -> dict[str, Path]:
    """Write each score's picture, if it has one. They may show real images."""
    paths = {}
    for name, score in scores.items():
        if score.picture is not None:
            paths[name] = picture_file(folder, name, suffix)
            with replacing(paths[name]) as scratch:
                to_picture(score.picture).save(scratch, "PNG")
    return paths
