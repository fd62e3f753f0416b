"""Keeps a run's best model, and one for each protocol that it has been ranked by."""

import hashlib
import json
from typing import Any

from lightning import Callback, LightningModule, Trainer

from sgan_lightning import ranks
from sgan_lightning.callbacks import Scores
from sgan_lightning.callbacks.base import finish_writing, gan
from sgan_lightning.callbacks.checkpoints import copy_model
from sgan_lightning.callbacks.scores import summary, try_to_score
from sgan_lightning.console import say
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.models import load
from sgan_lightning.models.native import SafetensorsFormat
from sgan_lightning.runs.folder import Run, model_kimg
from sgan_lightning.runs.recorder import copy
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import warn_on_error

Entry = dict[str, Any]  # a score's name, value, protocol and kimg


class BestModel(Callback):
    """Keeps best.safetensors, ranking only scores of one protocol. List it after its `Scores`."""

    def __init__(self, run: Run, scores: Scores, best_by: str | None) -> None:
        self.run, self.scores, self.best_by = run, scores, best_by
        self.seen = scores.latest

    def consider(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        latest, evaluator, module = self.scores.latest, self.scores.evaluator, gan(pl_module)
        if latest is self.seen or not latest or evaluator is None:
            return
        self.seen, name = latest, self.best_by or evaluator.main_score(latest)
        if name not in module.about["scores"]:  # it was not finite
            return
        entry = {"name": name, **module.about["scores"][name]}
        sign = 1 if latest[name].higher_is_better else -1
        finish_writing(trainer)  # a checkpoint's writer also changes run.json
        best = ranks.gather(self.run.record.get("best") if trainer.is_global_zero else None)[0]
        if best and _file_name(best) != _file_name(entry):
            rescored = self._rescore(evaluator, module, best, name)
            if trainer.is_global_zero:
                with warn_on_error("Keeping the best model"):
                    best = self._change_protocol(best, rescored, _file_name(entry), sign)
        if trainer.is_global_zero and (best is None or self._beats(entry, best, sign)):
            with warn_on_error("Writing the best model"):
                SafetensorsFormat().write(copy_model(module), self.run.best_file)
            with warn_on_error("Recording the best model"):
                self._record(entry)

    on_train_start = on_train_batch_end = on_train_end = consider  # type: ignore[assignment]

    def _beats(self, entry: Entry, best: Entry, sign: int) -> bool:
        """Compare two scores. A full-size model beats a growing one, whose images may score better."""
        if best["kimg"] < self.run.record["grown_kimg"] <= entry["kimg"]:
            return True
        return _file_name(best) == _file_name(entry) and sign * entry["value"] >= sign * best["value"]

    def _rescore(self, evaluator: Evaluator, module: GANModule, best: Entry, name: str) -> Entry | None:
        """Score the best model so far under the new protocol, or the next score would always win."""
        if not all(ranks.gather(model_kimg(self.run.best_file) >= 0)):
            return None
        say(f"The protocol has changed, so the best model, from {best['kimg']:g} kimg, is scored again.")
        scores = try_to_score(evaluator, load(self.run.best_file, module.device).generator)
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
