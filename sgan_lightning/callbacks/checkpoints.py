"""Writing checkpoints safely, and choosing which to keep."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import CheckpointIO

from sgan_lightning import ranks
from sgan_lightning.callbacks.periodic import Periodic, gan
from sgan_lightning.callbacks.publishing import expendable, flush
from sgan_lightning.callbacks.samples import kimg_name, kimg_of
from sgan_lightning.callbacks.scores import require_finite
from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing, user_path
from sgan_lightning.interfaces import Snapshot
from sgan_lightning.models import save
from sgan_lightning.models.native import SafetensorsFormat, read_checkpoint
from sgan_lightning.models.reading import RUN_MODEL
from sgan_lightning.training import GANModule


class Checkpoints(Periodic, Checkpoint):
    """Keeps `checkpoints/kimg-*.ckpt` and `model.safetensors`, and also saves after each score.

    Args:
        folder: By default the Trainer's `log_dir`.
        every_kimg: The interval.
        every_seconds: The longest time without a checkpoint.
        keep_latest: How many of the newest are kept.
        keep_milestones: The most older ones kept, evenly spread.
        on_saved: Is told the kimg of each, and returns the names of any others to keep.
    """

    def __init__(
        self,
        *,
        folder: str | os.PathLike[str] | None = None,
        every_kimg: float = 50,
        every_seconds: float = 600,
        keep_latest: int = 3,
        keep_milestones: int = 8,
        on_saved: Callable[[float], Collection[str]] = lambda kimg: (),
    ) -> None:
        super().__init__(every_kimg)
        self.given_folder, self.every_seconds, self.on_saved = folder, every_seconds, on_saved
        self.keep_latest, self.keep_milestones = keep_latest, keep_milestones
        self.storage, self.overdue = SafeCheckpointIO(), False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        trainer.strategy.checkpoint_io = self.storage

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.saved_scores = gan(pl_module).about.get("scores")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self.folder = user_path(self.given_folder or trainer.log_dir or ".")
        if trainer.is_global_zero and any(kimg_of(path) > gan(pl_module).clock.kimg for path in self.paths):
            raise UserError(
                f"{self.folder} holds later checkpoints. Resume the last, or choose another folder."
            )
        self.vote, self.saved_when = ranks.Vote(), time.monotonic()

    @property
    def paths(self) -> list[Path]:
        return checkpoints_in(self.folder)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        super().on_train_batch_start(trainer, pl_module)
        (self.overdue,) = self.vote.any(time.monotonic() - self.saved_when > self.every_seconds)

    def due(self, trainer: Trainer, module: GANModule) -> bool:
        return super().due(trainer, module) or self.overdue or trainer.should_stop or self._scored(module)

    def has_acted(self, module: GANModule) -> bool:
        return super().has_acted(module) and not self._scored(module)

    def _scored(self, module: GANModule) -> bool:
        return module.about.get("scores") is not self.saved_scores

    def act(self, trainer: Trainer, module: GANModule) -> None:
        require_finite(module)
        flush(trainer)
        trainer.save_checkpoint(checkpoint_file(self.folder, module.clock.kimg), weights_only=False)
        self.saved_scores, self.saved_when = module.about.get("scores"), time.monotonic()
        if trainer.is_global_zero:
            with expendable("Writing the model"):
                write_model(module, self.folder / RUN_MODEL)
            if not self.storage.failure:
                with expendable("Thinning the checkpoints"):
                    self._thin(self.on_saved(module.clock.kimg))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.storage.failure:
            raise UserError(f"{self.storage.failure} Make room, then resume.")

    def _thin(self, pinned: Collection[str]) -> None:
        paths = self.paths
        kept = milestones([kimg_of(path) for path in paths], self.every_kimg or 1, self.keep_milestones)
        for path in paths[: -self.keep_latest]:
            if kimg_of(path) not in kept and path.name not in pinned:
                path.unlink()


class SafeCheckpointIO(CheckpointIO):
    """Atomic writes. Lightning's own go through the system's temporary folder, and are not.

    A failure is left in `failure`, not raised, because the other ranks are waiting at a barrier.
    """

    failure: str | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        self.failure = None
        try:
            with replacing(Path(path)) as scratch, scratch.open("wb") as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:  # torch wraps the system's error in its own
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            self.failure = f"{path} could not be written: {getattr(cause, 'strerror', None) or cause}."
            warn(f"{self.failure} Earlier checkpoints are whole.")

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: Any = None
    ) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def checkpoint_file(folder: Path, kimg: float) -> Path:
    return folder / "checkpoints" / f"{kimg_name(kimg)}.ckpt"


def checkpoints_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoints/kimg-[0-9]*.[0-9][0-9][0-9].ckpt"), key=kimg_of)


def write_model(module: GANModule, path: Path) -> None:
    about = module.about | {"kimg": module.clock.kimg}
    SafetensorsFormat().write(Snapshot(module.generator.spec, save(module.average), about=about), path)


def milestones(kimgs: Sequence[float], spacing: float, most: int) -> set[float]:
    """The first checkpoint past each multiple of a spacing that doubles as the run grows."""
    while most and kimgs[-1] // spacing > most:
        spacing *= 2
    return set({kimg // spacing: kimg for kimg in reversed(kimgs) if most and kimg >= spacing}.values())
