"""Scores the averaged generator during training."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer

from sgan_lightning import ranks
from sgan_lightning.callbacks.base import Periodic, find_reals, gan, kimg_name, sampler_of
from sgan_lightning.callbacks.monitors import Monitors
from sgan_lightning.callbacks.stop import stop_of
from sgan_lightning.config.sections import LEARNING
from sgan_lightning.console import say
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import Evaluator, Score
from sgan_lightning.evaluation.evaluator import Entries, build_metrics, score_names
from sgan_lightning.evaluation.references import Reals, as_settings, open_statistics_or_images, settings_like
from sgan_lightning.evaluation.reporting import as_columns, as_text, save_pictures
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import Generator, ImageSpec, Metric
from sgan_lightning.models.saved import describe
from sgan_lightning.training import GANModule
from sgan_lightning.training.divergence import DivergedError
from sgan_lightning.training.publishing import publish, warn_on_error


class Scores(Periodic):
    """Publishes each score under its name, and then runs the callbacks that monitor it.

    A score that falls due as training is interrupted is made when it resumes.

    Args:
        metrics: What to measure: plugin names, `Metric`s, or entries as in a config's `metrics`.
        reals: The images to compare with: a SOURCE, data settings, a data set, an `ImageSet` or a file of
            statistics; by default the training data.
        samples: How many images each metric that is given by name draws; by default as many as its paper.
        every_kimg: The interval between scores; by default each epoch, and at most 200.
        folder: Where the metrics' pictures go; by default `scores` in the Trainer's `log_dir`.
    """

    longest_kimg = 200

    def __init__(
        self,
        metrics: Entries = "fid",
        *,
        reals: object = None,
        samples: int | None = None,
        every_kimg: float | None = None,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(every_kimg)
        self.metrics = build_metrics(metrics, samples=samples)
        self.names = score_names(self.metrics)
        self.reals, self.given_folder = reals, folder
        self.evaluator: Evaluator | None = None
        self.pending = False  # a score has fallen due, and has not been made

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.monitors = Monitors(trainer, self.names.__contains__)
        for callback in self.monitors.callbacks:
            check_mode(str(callback.monitor), callback.mode, self.names)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self.folder = user_path(self.given_folder or Path(trainer.log_dir or ".", "scores"))
        if self.evaluator is None:
            module = gan(pl_module)
            reals = self._open_reals(trainer, module.generator.spec)
            self.evaluator = evaluator_for(module, self.metrics, reals, module.device)
            self.evaluator.check(module.average, advice="")
        if self.pending or trainer.should_stop:
            self.act(trainer, gan(pl_module))

    def _open_reals(self, trainer: Trainer, spec: ImageSpec) -> Reals:
        if isinstance(self.reals, str | os.PathLike):
            return open_statistics_or_images(settings_like(spec, as_settings(self.reals)), spec)
        return find_reals(trainer, self.reals)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.pending = self.due(trainer, gan(pl_module))
        if not trainer.should_stop:  # otherwise a checkpoint comes first
            super().on_train_batch_end(trainer, pl_module)

    def act(self, trainer: Trainer, module: GANModule) -> None:
        if stop_of(trainer).interrupted:
            return
        assert self.evaluator is not None
        require_finite(module)
        if scores := try_to_score(self.evaluator, module.average):
            # A last score between two intervals must not use up the patience of a run that is then extended.
            may_stop, self.pending = self.pending or self.every_kimg is None, False
            self.report(trainer, module, scores)
            self.monitors.run(trainer, scores, may_stop=may_stop)

    def report(self, trainer: Trainer, module: GANModule, scores: dict[str, Score]) -> None:
        kimg, earlier = module.clock.kimg, module.about.get("scores", {})
        module.about["scores"] = now = {
            name: summary(score, kimg) for name, score in scores.items() if math.isfinite(score.value)
        }
        for name in earlier.keys() & now.keys():
            if earlier[name]["protocol"] != now[name]["protocol"]:
                self.monitors.forget(name)
        if trainer.is_global_zero:
            say(f"At {kimg:g} kimg: " + ", ".join(f"{name} {as_text(each)}" for name, each in scores.items()))
            with warn_on_error("Saving the metrics' pictures"):
                save_pictures(scores, self.folder, f"-{kimg_name(kimg)}")
        publish(trainer, as_columns(scores) | {"due_kimg": self._due_kimg(trainer, module)})
        trainer.callback_metrics.update({name: torch.tensor(score.value) for name, score in scores.items()})

    def _due_kimg(self, trainer: Trainer, module: GANModule) -> float:
        """Return the kimg at which the score was due. A step overshoots it, so runs are compared there."""
        clock = module.clock
        step = max(clock.batch, clock.images / max(clock.steps, 1))
        targets = stop_of(trainer).kimg, self.last_multiple(module) / 1000
        return next((kimg for kimg in targets if -0.5 < clock.images - kimg * 1000 < step - 0.5), clock.kimg)

    def state_dict(self) -> dict[str, Any]:
        return {"owed": self.pending}  # the name in released checkpoints

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.pending = state_dict["owed"]


def try_to_score(evaluator: Evaluator, generator: Generator) -> dict[str, Score]:
    """Return the scores, or none if a file or memory was missing."""
    if ranks.count() > 1:  # a rank that gave up alone would leave the others waiting for its share
        return evaluator.score(generator)
    with warn_on_error("Scoring", UserError, torch.OutOfMemoryError):
        return evaluator.score(generator)
    return {}


def summary(score: Score, kimg: float) -> dict[str, Any]:
    """Return what a model file keeps of a score."""
    protocol = json.loads(json.dumps(score.protocol))
    return {"value": score.value, "protocol": protocol, "kimg": kimg} | (
        {"flattered": True} if score.extractor_used_in_training else {}
    )


def check_mode(name: str, mode: str, metrics: dict[str, Any]) -> None:
    higher = metrics[name].higher_is_better
    if higher is not None and mode != (right := "max" if higher else "min"):
        raise UserError(
            f"{'Higher' if higher else 'Lower'} is better for {name}. Monitor it with mode={right}."
        )


def evaluator_for(module: GANModule, metrics: Mapping[str, Metric], reals: Reals, device: Any) -> Evaluator:
    """Build an evaluator that draws as the variant does, and knows the settings that it trains with."""
    config = module.about.get("config", {})
    networks = [describe(network)[1] for network in (module.generator, module.discriminator)]
    training = [*networks, *map(config.get, LEARNING)]
    return Evaluator(metrics, reals, device=device, training=training, sample=sampler_of(module))


def require_finite(module: GANModule) -> None:
    named = dict(module.named_parameters())
    finite = torch.stack([parameter.isfinite().all() for parameter in named.values()]).tolist()
    if not all(finite):
        raise DivergedError(
            f"Training stopped: {list(named)[finite.index(False)]} is not finite, "
            "so nothing was saved over the last checkpoint."
        )
