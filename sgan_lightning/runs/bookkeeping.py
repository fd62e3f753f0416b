"""Keeps run.json and config.yaml."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from sgan_lightning import ranks
from sgan_lightning.callbacks.periodic import gan
from sgan_lightning.callbacks.publishing import expendable
from sgan_lightning.callbacks.stop import stop_of
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.data import ImageSet
from sgan_lightning.files import write_text
from sgan_lightning.runs import recovery
from sgan_lightning.runs.continuation import describe_data
from sgan_lightning.runs.folder import Run
from sgan_lightning.runs.provenance import provenance
from sgan_lightning.runs.tracking import agent_run


class Bookkeeping(Callback):
    """List it after the callbacks that may stop a run, and before `Checkpoints`."""

    def __init__(self, run: Run, experiment: Experiment, images: ImageSet, checkpoint: Path | None) -> None:
        self.run, self.experiment, self.images = run, experiment, images
        self.checkpoint, agent = checkpoint, agent_run()
        self.wandb_id = agent.id if agent else run.record.get("wandb_id") or secrets.token_hex(6)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run, experiment, module = self.run, self.experiment, gan(pl_module)
        module.about |= {"config": experiment.shareable(), "images": len(self.images)}
        ranks.gather(None)  # every rank has read the folder
        if not trainer.is_global_zero:
            return
        start = {"kimg": module.clock.kimg, **provenance(experiment)}
        module.about["versions"] = start["versions"]
        run.update_record(
            config=module.about["config"],
            digests=experiment.digests(),
            data=describe_data(self.images),
            wandb_id=self.wandb_id,
            stopped_early=early_stop(run, experiment),
            starts=[*run.record.get("starts", []), start],
        )
        write_text(run.config_file, experiment.to_yaml())
        recovery.rewind(run, self.checkpoint)
        with expendable("Writing the model"):
            recovery.mend_models(run)

    def on_publish(self, trainer: Trainer, values: Mapping[str, Any]) -> None:
        if "warnings" in values and self.run.checkpoints:
            self.run.keep(f"before the warning at {values['kimg']:g} kimg", self.run.checkpoints[-1])

    def on_saved(self, kimg: float) -> list[str]:
        self.run.update_record(saved_kimg=kimg)
        return list(self.run.record["kept"].values())

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: Any) -> None:
        self._note_early_stop(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._note_early_stop(trainer)

    def _note_early_stop(self, trainer: Trainer) -> None:
        """Record the stop before its checkpoint, so that a kill in between cannot undo it."""
        stop, kimg = stop_of(trainer), gan(trainer.lightning_module).clock.kimg
        if trainer.should_stop and not stop.interrupted and kimg < stop.kimg and trainer.is_global_zero:
            with expendable("Recording the early stop"):
                self.run.update_record(stopped_early=kimg)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        ranks.gather(None)  # the first rank has written everything


def early_stop(run: Run, experiment: Experiment) -> float | None:
    """The kimg at which a callback ended the run. It stands until the callbacks or train.kimg change."""
    if not run.started:
        return None
    before, now = ((each.config["callbacks"], each.train.last_kimg) for each in (run.experiment, experiment))
    return run.record.get("stopped_early") if before == now else None
