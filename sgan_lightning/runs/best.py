"""Keeps a run's best model, and one for each protocol that it has been ranked by."""

import hashlib
import json
from typing import Any

from lightning import Trainer

from sgan_lightning import ranks
from sgan_lightning.callbacks import Scores
from sgan_lightning.callbacks.base import finish_writing
from sgan_lightning.callbacks.checkpoints import copy_model
from sgan_lightning.callbacks.scores import summary, try_to_score
from sgan_lightning.config.sections import TrainSettings
from sgan_lightning.console import say
from sgan_lightning.evaluation import Evaluator, Score
from sgan_lightning.models import load
from sgan_lightning.models.native import SafetensorsFormat
from sgan_lightning.runs.folder import Run, model_kimg
from sgan_lightning.runs.recorder import copy
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import warn_on_error

Entry = dict[str, Any]  # a score's name, value, protocol and kimg


class RunScores(Scores):
    """Scores a run and keeps its best.safetensors, ranking only scores of one protocol."""

    state_key = "Scores"  # under which checkpoints hold its state
    evaluator: Evaluator

    def __init__(self, run: Run, evaluator: Evaluator, settings: TrainSettings) -> None:
        folder = run.path / "scores"
        super().__init__(evaluator.metrics, every_kimg=settings.evaluate_every_kimg, folder=folder)
        self.run, self.evaluator, self.best_by = run, evaluator, settings.best_by

    def report(self, trainer: Trainer, module: GANModule, scores: dict[str, Score]) -> None:
        super().report(trainer, module, scores)
        name = self.best_by or self.evaluator.main_score(scores)
        if name not in module.about["scores"]:  # it was not finite
            return
        entry = {"name": name, **module.about["scores"][name]}
        sign = 1 if scores[name].higher_is_better else -1
        finish_writing(trainer)  # a checkpoint's writer also changes run.json
        best = ranks.gather(self.run.record.get("best") if trainer.is_global_zero else None)[0]
        if best and _file_name(best) != _file_name(entry):
            rescored = self._rescore(module, best, name)
            if trainer.is_global_zero:
                with warn_on_error("Keeping the best model"):
                    best = self._change_protocol(best, rescored, _file_name(entry), sign)
        if trainer.is_global_zero and (best is None or self._beats(entry, best, sign)):
            with warn_on_error("Writing the best model"):
                SafetensorsFormat().write(copy_model(module), self.run.best_file)
            with warn_on_error("Recording the best model"):
                self._record(entry)

    def _beats(self, entry: Entry, best: Entry, sign: int) -> bool:
        """Compare two scores. A full-size model beats a growing one, whose images may score better."""
        if best["kimg"] < self.run.record["grown_kimg"] <= entry["kimg"]:
            return True
        return _file_name(best) == _file_name(entry) and sign * entry["value"] >= sign * best["value"]

    def _rescore(self, module: GANModule, best: Entry, name: str) -> Entry | None:
        """Score the best model so far under the new protocol, or the next score would always win."""
        if not all(ranks.gather(model_kimg(self.run.best_file) >= 0)):
            return None
        say(f"The protocol has changed, so the best model, from {best['kimg']:g} kimg, is scored again.")
        scores = try_to_score(self.evaluator, load(self.run.best_file, module.device).generator)
        return {"name": name, **summary(scores[name], best["kimg"])} if name in scores else None

    def _change_protocol(self, best: Entry, rescored: Entry | None, wanted: str, sign: int) -> Entry | None:
        """Keep the old protocol's best under its own name, and return the new protocol's."""
        run = self.run
        others = run.record.get("other_bests", {})
        if run.best_file.exists():
            others[_file_name(best)] = best
            copy(run.best_file, run.path / _file_name(best))
            run.update_record(other_bests=others)
            run.keep(_file_name(best), run.checkpoint_file(best["kimg"]))
            say(f"The best model by the earlier protocol is kept as {run.path / _file_name(best)}.")
        earlier = others.get(wanted) if (run.path / wanted).exists() else None
        if earlier and not (rescored and sign * rescored["value"] >= sign * earlier["value"]):
            copy(run.path / wanted, run.best_file)
            rescored = earlier
        if rescored:
            self._record(rescored)
        return rescored

    def _record(self, entry: Entry) -> None:
        pin = {"best": self.run.checkpoint_file(entry["kimg"]).name}
        self.run.update_record(best=entry, kept=self.run.record["kept"] | pin)


def _file_name(entry: Entry) -> str:
    protocol = json.dumps([entry["name"], entry["protocol"]], sort_keys=True)
    return f"best-{hashlib.sha256(protocol.encode()).hexdigest()[:8]}.safetensors"
