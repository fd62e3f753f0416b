"""Writes a run's metrics.jsonl and console.log."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from sgan_lightning.files import write_text, writing
from sgan_lightning.runs.folder import Run
from sgan_lightning.training.publishing import warn_on_error


class RowLogger(Logger):
    """Gathers all that is logged at one kimg into a row, which `save` hands to `write`."""

    takes_text = True
    row: dict[str, Any]

    def write(self, row: dict[str, Any]) -> None:
        raise NotImplementedError

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if "kimg" in metrics and metrics["kimg"] != self.row.get("kimg"):
            self.save()
        self.row |= {key: value for key, value in metrics.items() if key != "epoch"}

    @rank_zero_only
    def save(self) -> None:
        if "kimg" in self.row:
            row, self.row = self.row, {}
            with warn_on_error(f"Logging to {self.name}"):
                self.write(row)

    def finalize(self, status: str) -> None:
        self.save()


class JsonLines(RowLogger):
    """Writes metrics.jsonl."""

    name, version = "metrics.jsonl", ""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, self.row = run, {}
        self.last_kimg: float | None = None  # None while the file's end is unknown

    @property
    def save_dir(self) -> str:
        return str(self.run.path)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing, since config.yaml holds the settings."""

    def write(self, row: dict[str, Any]) -> None:
        path, last, self.last_kimg = self.run.metrics_file, self.last_kimg, None
        if last is not None and row["kimg"] > last:
            with writing(path), path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row, default=float) + "\n")
        else:  # it may add to the last row, as a final score does
            rows = {each["kimg"]: each for each in self.run.rows}
            rows[row["kimg"]] = rows.get(row["kimg"], {}) | row
            write_text(path, "".join(json.dumps(each, default=float) + "\n" for each in rows.values()))
        self.last_kimg = row["kimg"]


class ConsoleLog:
    """Copies the console's messages to a file. It holds them until `write_to` names one."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.lines: list[str] = []

    def __call__(self, message: str) -> None:
        self.lines.append(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S}  {message}\n")
        if self.path:
            self.write_to(self.path)

    def write_to(self, path: Path) -> None:
        self.path = path
        # A full disk is reported by the files that matter.
        with suppress(OSError), path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(self.lines)
        self.lines.clear()
