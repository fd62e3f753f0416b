"""Lightning's common callbacks, with typed settings. They see each score or each regular row."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from lightning import LightningModule, Trainer
from lightning.pytorch import callbacks
from pydantic import NonNegativeFloat, PositiveInt

Mode = Literal["min", "max"]


class EarlyStopping(callbacks.EarlyStopping):
    """Finishes the run when a value stops improving.

    Args:
        monitor: The name of the score, or of another number in metrics.jsonl, to watch.
        patience: How many values in a row may fail to improve.
        mode: Whether lower (min) or higher (max) is better.
        min_delta: The least change that counts as improving.
        stopping_threshold: The run finishes as soon as the value is better than this.
    """

    def __init__(
        self,
        *,
        monitor: str,
        patience: PositiveInt = 3,
        mode: Mode = "min",
        min_delta: NonNegativeFloat = 0,
        stopping_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, min_delta, patience, mode=mode, stopping_threshold=stopping_threshold)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})  # a resumed run may change it


class ModelCheckpoint(callbacks.ModelCheckpoint):
    """Keeps the checkpoints with the best values, in the run folder's top/MONITOR.

    Args:
        monitor: The name of the score, or of another number in metrics.jsonl, to watch.
        mode: Whether lower (min) or higher (max) is better.
        save_top_k: How many checkpoints to keep.
    """

    def __init__(self, *, monitor: str, mode: Mode = "min", save_top_k: PositiveInt = 1) -> None:
        name = "kimg-{kimg:010.3f}"
        super().__init__(None, name, monitor, mode=mode, save_top_k=save_top_k, auto_insert_metric_name=False)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.dirpath = str(
            Path(trainer.default_root_dir, "top", re.sub(r"\W", "-", str(self.monitor))).resolve()
        )
        super().setup(trainer, pl_module, stage)

    # Names stand for paths in a checkpoint, which may be shared, and whose folder may move.

    def state_dict(self) -> dict[str, Any]:
        return _with_paths(super().state_dict(), lambda path: Path(path).name) | {"dirpath": None}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = _with_paths(state_dict, lambda name: str(Path(str(self.dirpath), name)))
        if not state["best_k_models"] or Path(str(self.dirpath)).exists():  # a branch starts afresh
            super().load_state_dict(state | {"dirpath": self.dirpath})


def _with_paths(state: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    changed = {key: change(value) for key, value in state.items() if key.endswith("_path") and value}
    best = {change(path): value for path, value in state["best_k_models"].items()}
    return state | changed | {"best_k_models": best}


class LearningRateMonitor(callbacks.LearningRateMonitor):
    """Logs each optimiser's rate under Lightning's names.

    Args:
        log_momentum: Whether to log its momentum too.
        log_weight_decay: Whether to log its weight decay too.
    """

    def __init__(self, *, log_momentum: bool = False, log_weight_decay: bool = False) -> None:
        super().__init__("step", log_momentum, log_weight_decay)


class DeviceStatsMonitor(callbacks.DeviceStatsMonitor):
    """Logs the device's memory and load in detail."""

    def __init__(self) -> None:
        super().__init__()
