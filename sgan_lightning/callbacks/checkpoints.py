"""Writes checkpoints safely, and chooses which to keep."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import CheckpointIO
from lightning_utilities import apply_to_collection

from sgan_lightning import ranks
from sgan_lightning.callbacks.base import Periodic, gan, kimg_name, kimg_of
from sgan_lightning.callbacks.scores import require_finite
from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing, user_path
from sgan_lightning.interfaces import SavedNetwork, Snapshot
from sgan_lightning.models.native import SafetensorsFormat, read_checkpoint
from sgan_lightning.models.reading import RUN_MODEL
from sgan_lightning.models.saved import describe
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import flush

MOST_FAILURES, RETRY_SECONDS = 3, 60


class Checkpoints(Periodic, Checkpoint):
    """Keeps `checkpoints/kimg-*.ckpt` and `model.safetensors`, and also saves after each score.

    Training waits only for a copy in memory. A failed write is tried again within a minute, and the third
    failure in a row ends the fit.

    Args:
        folder: Where to write; by default the Trainer's `log_dir`.
        every_kimg: The interval between checkpoints.
        every_seconds: The longest time without a checkpoint.
        keep_latest: How many of the newest checkpoints are kept.
        keep_milestones: The most older checkpoints that are kept, evenly spread.
        on_saved: A function that is told each checkpoint's kimg, and returns the names of any others to keep.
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

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.saved_scores = gan(pl_module).about.get("scores")
        self.failures: list[OSError] = []  # since the last write that worked

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self.folder = user_path(self.given_folder or trainer.log_dir or ".")
        if any(kimg_of(path) > gan(pl_module).clock.kimg for path in checkpoints_in(self.folder)):
            raise UserError(
                f"{self.folder} holds later checkpoints. Resume the last, or choose another folder."
            )
        self.vote, self.saved_when = ranks.Vote(pl_module.device), time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        super().on_train_batch_start(trainer, pl_module)
        if self.job and self.job.done():
            self.wait()
        interval = min(self.every_seconds, RETRY_SECONDS) if self.failures else self.every_seconds
        (self.overdue,) = self.vote.any(time.monotonic() - self.saved_when > interval)

    def due(self, trainer: Trainer, module: GANModule) -> bool:
        return super().due(trainer, module) or self.overdue or trainer.should_stop or self._scored(module)

    def has_acted(self, module: GANModule) -> bool:
        return super().has_acted(module) and not self._scored(module)

    def _scored(self, module: GANModule) -> bool:
        return module.about.get("scores") is not self.saved_scores

    def act(self, trainer: Trainer, module: GANModule) -> None:
        require_finite(module)
        flush(trainer)
        self.wait()
        is_last_try = ranks.gather(len(self.failures))[0] >= MOST_FAILURES - 1
        path, copies = checkpoint_file(self.folder, module.clock.kimg), list[dict[str, Any]]()
        trainer.save_checkpoint(path, weights_only=False, storage_options={"copy_to": copies})
        if trainer.is_global_zero:
            self.write_later(trainer, partial(self._write, path, copies[0], copy_model(module)))
        self.saved_scores, self.saved_when = module.about.get("scores"), time.monotonic()
        self.vote = ranks.Vote(module.device)  # the votes on their way ask for this checkpoint
        if is_last_try:
            self._raise_any_failure()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._raise_any_failure()

    def _raise_any_failure(self) -> None:
        self.wait()
        if failures := ranks.gather(self.failures)[0]:
            raise UserError(
                f"Training stopped, because it cannot be saved. {failures[-1]} Fix that, then resume."
            )

    def _write(self, path: Path, checkpoint: dict[str, Any], model: Snapshot) -> None:
        try:
            AtomicCheckpointIO().save_checkpoint(checkpoint, path)
            self._thin(self.on_saved(kimg_of(path)))
            SafetensorsFormat().write(model, self.folder / RUN_MODEL)
        except OSError as error:
            self.failures.append(error.with_traceback(None))
            warn(f"{error} Earlier checkpoints are whole.")
        else:
            self.failures.clear()

    def _thin(self, pinned: Collection[str]) -> None:
        paths = checkpoints_in(self.folder)
        kept = milestones([kimg_of(path) for path in paths], self.every_kimg or 1, self.keep_milestones)
        for path in paths[: -self.keep_latest]:
            if kimg_of(path) not in kept and path.name not in pinned:
                path.unlink()


class AtomicCheckpointIO(CheckpointIO):
    """Writes a checkpoint whole or not at all. Lightning's own writer may leave half of one."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Write the checkpoint; or with the option `copy_to`, only append a copy of it to that list."""
        if storage_options:
            storage_options["copy_to"].append(copy_to_host(checkpoint))
            return
        with replacing(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch wraps the system's error in its own
                raise error.__context__ or error from None

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def checkpoint_file(folder: Path, kimg: float) -> Path:
    return folder / "checkpoints" / f"{kimg_name(kimg)}.ckpt"


def checkpoints_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoints/kimg-[0-9]*.[0-9][0-9][0-9].ckpt"), key=kimg_of)


def copy_to_host(state: dict[str, Any]) -> dict[str, Any]:
    """Copy nested tensors and their containers, so that later steps cannot change what is being written."""
    return apply_to_collection(state, torch.Tensor, lambda tensor: tensor.detach().to("cpu", copy=True))


def copy_model(module: GANModule) -> Snapshot:
    """Copy the averaged generator, with all else that a model file holds."""
    generator = SavedNetwork(*describe(module.average), copy_to_host(module.average.state_dict()))
    others = {name: replace(x, state=copy_to_host(x.state)) for name, x in module.saved_networks.items()}
    about = module.about | {"kimg": module.clock.kimg}
    return Snapshot(module.generator.spec, generator, about=about, networks=others)


def milestones(kimgs: Sequence[float], spacing: float, most: int) -> set[float]:
    """Choose the first checkpoint past each multiple of a spacing, which doubles as the run grows."""
    while most and kimgs[-1] // spacing > most:
        spacing *= 2
    return set({kimg // spacing: kimg for kimg in reversed(kimgs) if most and kimg >= spacing}.values())
