"""Reads a run folder, and tells how far its run has come."""

import json
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from sgan_lightning.callbacks.base import kimg_of as kimg_of
from sgan_lightning.callbacks.checkpoints import checkpoint_file, checkpoints_in
from sgan_lightning.config import schema
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.layers import read_file
from sgan_lightning.errors import UserError
from sgan_lightning.files import locked, out_folder, user_path, utf8_name, write_text
from sgan_lightning.models import Model, load
from sgan_lightning.models.native import FORMAT_VERSION, HEADER, check_version
from sgan_lightning.models.reading import RUN_MODEL

PLANNED = "planned.yaml"  # the config of a sweep's run, which may not have started
UNFINISHED = 75  # the exit status of a run that saved and stopped: EX_TEMPFAIL, or "try again"


class Run:
    """A run folder. `train` returns one, and `Run(path)` opens an earlier one."""

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        self.config_file, self.record_file = self.path / "config.yaml", self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.model_file, self.best_file = self.path / RUN_MODEL, self.path / "best.safetensors"
        self.local_rank = 0  # of this process, if it took part in training

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_png_(self) -> bytes | None:
        return self.samples[-1].read_bytes() if self.samples else None

    @property
    def started(self) -> bool:
        return self.record_file.is_file() and self.config_file.is_file()

    @property
    def finished(self) -> bool:
        """Whether the run has trained to its end, at its full size, and has its scores and models."""
        return self.trained and self.grown and self.scored and not self.stale_models

    @property
    def exit_status(self) -> int:
        """The status of the command: 0 if finished, 75 if it only has to go on, and otherwise 1."""
        return 0 if self.finished else 1 if self.trained else UNFINISHED

    @property
    def kimg(self) -> float:
        """Where the newest checkpoint stands, or 0 if there is none."""
        return max(map(kimg_of, self.checkpoints), default=0)

    @property
    def trained(self) -> bool:
        return self.kimg > 0 and self.kimg >= (
            self.record.get("stopped_early") or self.experiment.train.last_kimg
        )

    @property
    def grown(self) -> bool:
        """Whether the networks have reached their full size. Most have it from the start."""
        return self.kimg >= self.record.get("grown_kimg", 0)

    @property
    def scored(self) -> bool:
        """Whether the newest checkpoint has its scores, or needs none."""
        scored = (row["kimg"] for row in self.rows if any(key.endswith("/protocol") for key in row))
        return not self.experiment.config["metrics"] or self.kimg in scored

    @property
    def stale_models(self) -> dict[Path, Path]:
        """Each model file that is missing, damaged or out of date, with the checkpoint that can mend it."""
        checkpoints, best = self.checkpoints, self.record.get("best")
        pairs = [(self.model_file, path) for path in checkpoints[-1:]]
        pairs += [(self.best_file, path) for path in checkpoints if best and kimg_of(path) == best["kimg"]]
        return {file: path for file, path in pairs if model_kimg(file) < kimg_of(path)}

    @property
    def experiment(self) -> Experiment:
        if not self.started:
            raise UserError(f"{self.path} is not a run folder: it lacks config.yaml or run.json.")
        added = self.record.get("added_terms", {})  # this also refuses a newer version before it is misread
        return _read_experiment(self.config_file.resolve(), self.config_file.read_bytes(), json.dumps(added))

    @property
    def record(self) -> dict[str, Any]:
        """The content of run.json: what the run is, its origin, its best score and its pinned checkpoints."""
        if not self.record_file.is_file():
            return {"format_version": FORMAT_VERSION, "kept": {}}
        try:
            record = json.loads(self.record_file.read_bytes())
        except ValueError as error:
            raise UserError(f"{self.record_file} is damaged: {error}.") from None
        if not isinstance(record, dict) or not record.keys() >= {"format_version", "kept"}:
            raise UserError(
                f"{self.path} is not a run folder: its run.json is another tool's. Choose another."
            )
        check_version(record, self.record_file)
        return record

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, without any line that a kill or a full disk cut short."""
        rows = []
        for line in self.metrics_file.read_bytes().splitlines() if self.metrics_file.is_file() else []:
            with suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    @property
    def checkpoints(self) -> list[Path]:
        return checkpoints_in(self.path)

    @property
    def samples(self) -> list[Path]:
        return sorted(self.path.glob("samples/kimg-[0-9]*.[0-9][0-9][0-9].png"), key=kimg_of)

    def load(self, device: str = "auto") -> Model:
        """Load the run's latest model."""
        return load(self.path, device)

    def checkpoint_file(self, kimg: float) -> Path:
        return checkpoint_file(self.path, kimg)

    def update_record(self, **entries: Any) -> None:
        write_text(self.record_file, json.dumps(self.record | entries, indent=2))

    def keep(self, reason: str, checkpoint: Path) -> None:
        """Pin a checkpoint, in place of any that was pinned for the same reason."""
        self.update_record(kept=self.record["kept"] | {reason: checkpoint.name})

    def refuse_foreign_files(self, source: str) -> None:
        """Refuse a folder in which the run would overwrite files that are not its own."""
        out_folder(self.path)
        self.record  # noqa: B018  # refuses another tool's run.json
        if source != "sample" and self.path.resolve() == user_path(source).resolve():
            raise UserError(f"In {self.path} the grids would become training images. Choose another --out.")
        ours = [self.config_file, self.metrics_file, self.model_file, self.best_file]
        ours += [self.path / "checkpoints", *self.samples]
        if not self.record_file.is_file() and (taken := [path for path in ours if path.exists()]):
            raise UserError(
                f"{self.path} is not a run folder, but holds {taken[0].name}. Choose another --out."
            )

    def locked(self) -> AbstractContextManager[None]:
        busy = f"Another process is training in {self.path}. Stop it or choose another --out."
        return locked(self.path / ".lock", busy)


@lru_cache(maxsize=16)
def _read_experiment(path: Path, content: bytes, added_terms: str) -> Experiment:
    """Read config.yaml without the terms that the variant adds itself, unless they have been edited."""
    config = read_file(path)
    for key, entry in schema.plain(json.loads(added_terms)).items():
        if isinstance(terms := config.get("regularizers"), dict) and terms.get(key) == entry:
            del terms[key]
    try:
        return Experiment.recorded(config)
    except UserError as error:
        raise UserError(f"In {path}: {error}") from None


def model_kimg(path: Path) -> float:
    """Return where a run stood when it wrote this model, or -1 if the file is missing or damaged."""
    with (
        suppress(OSError, SafetensorError, ValueError, KeyError, TypeError),
        utf8_name(path) as name,
        safe_open(name, "pt") as file,
    ):
        return json.loads(file.metadata()[HEADER])["about"]["kimg"]
    return -1
