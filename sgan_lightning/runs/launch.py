"""Starts and resumes runs: checks the arguments, fits the module, and says how it went."""

import math
import os
import re
import shlex
import traceback
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only

from sgan_lightning.callbacks import Checkpoints, Health, Progress, Samples, Stats, Stop
from sgan_lightning.config.compose import compose, flatten, merge, overrides
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.layers import Config, ConfigSource, is_override
from sgan_lightning.config.schema import AUTO
from sgan_lightning.console import console, listening, note, say, warn
from sgan_lightning.data import ImageSet, open_images
from sgan_lightning.data.module import ImageDataModule, batch_sizes
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.files import cache_dir, user_path
from sgan_lightning.nn import choose_kernels
from sgan_lightning.runs import checks, transfer
from sgan_lightning.runs.assembly import build_collection, build_trainer, quiet_lightning
from sgan_lightning.runs.best import RunScores
from sgan_lightning.runs.estimate import estimate
from sgan_lightning.runs.folder import Run, kimg_of
from sgan_lightning.runs.logs import ConsoleLog, JsonLines
from sgan_lightning.runs.recorder import (
    RunRecorder,
    early_stop,
    grown_kimg,
    mend_models,
    parameter_counts,
    rows_until,
)
from sgan_lightning.runs.tracking import agent_run, open_logger, wandb_mode
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import callbacks_of, warn_on_error
from sgan_lightning.training.trials import check_against_cpu


def train(*configs: ConfigSource, out: str | os.PathLike[str] | None = None) -> Run:
    """Train configs (names, YAML files or dicts) and "KEY=VALUE" overrides, or continue them in `out`.

    >>> run = train("demo/stylegan2-ada", "data.source=photos", {"train": {"kimg": 20}}, out="runs/photos")
    """
    run = Run(os.fspath(out) if out else _default_folder(configs, compose(configs)))
    if run.checkpoints and run.started and run.experiment.train.init_from:
        # It has its own copy of the architecture, and needs the model no more.
        config = compose(configs, lambda _, recipe: transfer.defaults_from(run.experiment.config, recipe))
    else:
        config = compose(configs, transfer.inherited)
    return _launch(Experiment.validate(config), run)


def resume(
    run: str | os.PathLike[str],
    *changes: str | Mapping[str, Any],
    from_kimg: float | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Run:
    """Continue a run exactly; or, with `out`, branch from one of its checkpoints, changing any setting."""
    source = Run(os.fspath(run))
    experiment = Experiment.validate(merge(source.experiment.config, overrides(changes)))
    if out is None or user_path(out).resolve() == source.path.resolve():
        if from_kimg is not None:
            raise UserError("Going back to an earlier checkpoint needs a new folder. Add --out NEW.")
        return _launch(experiment, source)
    branch = Run(os.fspath(out))
    if not branch.checkpoints:
        parent, origin = checks.checkpoint_at(source, from_kimg), experiment.train.init_from
        if origin and origin != source.experiment.train.init_from:
            transfer.check_same_origin(checks.about(parent), origin)
        return _launch(experiment, branch, parent)
    checks.check_same_branch(source, branch, from_kimg)
    return _launch(experiment, branch)


def preview(*configs: ConfigSource) -> Experiment:
    """Return the validated experiment, without reading any data."""
    return Experiment.preview(compose(configs, transfer.inherited))


def download(*configs: ConfigSource) -> None:
    """Fill the caches with all that training these configs would fetch or prepare."""
    experiment = Experiment.validate(compose(configs, transfer.inherited))
    images = transfer.with_models_classes(open_images(experiment.data), experiment, None)
    experiment = checks.settle(experiment, images)
    checks.checked_evaluator(experiment, images, checks.checked_module(experiment, images, 1))
    say(f"Everything is in {cache_dir('')} and the Hugging Face cache.")


def _launch(asked: Experiment, run: Run, parent: Path | None = None) -> Run:
    """Check the run and train it. All ranks read the folder, and then only the first writes."""
    wandb_mode(asked.wandb)
    stop, log = Stop(max_seconds=asked.config["train"]["max_seconds"]), ConsoleLog()
    with quiet_lightning(), listening(log), ExitStack() as stack:
        trainer, was_started = build_trainer(asked, run.path), run.started
        run.local_rank = trainer.local_rank
        rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]  # else it is SLURM's
        if not trainer.is_global_zero:
            console.quiet = True
        elif was_started:
            stack.enter_context(run.locked())
        experiment, images, checkpoint = checks.check_folder(asked, run, open_images, parent)
        _say_derived(asked, experiment)
        module = checks.checked_module(experiment, images, trainer.world_size)
        checkpoint = checkpoint or parent
        stop.kimg = early_stop(run, experiment) or experiment.train.last_kimg
        kimg = kimg_of(checkpoint) if checkpoint else 0
        if checkpoint and kimg >= stop.kimg:
            if checkpoint == parent:
                raise UserError(f"That checkpoint is at {kimg:g} kimg already. Raise train.kimg.")
            # Older runs did not note their growth.
            is_recorded = run.grown == (kimg >= grown_kimg(module, experiment))
            if checkpoint == run.checkpoints[-1] and run.trained and run.scored and is_recorded:
                return _conclude(run, trainer)
        if trainer.world_size == 1 and torch.backends.mps.is_available():
            trainer = build_trainer(asked, run.path, partial(check_against_cpu, module))
        costs = _say_start(run, experiment, module, trainer, kimg)
        if experiment.train.init_from and not checkpoint:
            module.about["origin"] = transfer.initialize(module, experiment.train.init_from)
        evaluator = checks.checked_evaluator(experiment, images, module, trainer.strategy.root_device)
        recorder = RunRecorder(run, experiment, images, checkpoint)
        callbacks_of(trainer).extend(_callbacks(recorder, stop, evaluator, costs))
        trainer.loggers = [JsonLines(run), *build_collection(experiment, "loggers", run.path).values()]
        if trainer.is_global_zero:
            if not was_started:  # only now, so that a refused run leaves no folder
                stack.enter_context(run.locked())
                if run.started:
                    raise UserError(f"Another process has just trained in {run.path}. Try again.")
            log.write_to(run.path / "console.log")
        return _fit(trainer, module, recorder)


def _fit(trainer: Trainer, module: GANModule, recorder: RunRecorder) -> Run:
    run, experiment = recorder.run, recorder.experiment
    steps = experiment.train.log_every_kimg * 1000 / max(batch_sizes(experiment.train.batch))
    trainer.log_every_n_steps = max(round(steps), 1)  # type: ignore[attr-defined]
    with ExitStack() as stack:
        if trainer.is_global_zero:
            trainer.loggers += stack.enter_context(open_logger(run, experiment, recorder.wandb_id))
        if trainer.world_size > 1 and not dist.is_initialized():
            stack.callback(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        # Around the whole fit, so that the choice holds for grids and scores too.
        stack.enter_context(choose_kernels(module.acceleration.triton, trainer.strategy.root_device))
        try:
            feed = _feed(experiment, recorder.images)
            trainer.fit(module, feed, ckpt_path=recorder.checkpoint, weights_only=True)
            return _conclude(run, trainer)
        except Exception as error:
            note(f"Error: {error}" if isinstance(error, UserError | OSError) else traceback.format_exc())
            raise


def _callbacks(
    recorder: RunRecorder, stop: Stop, evaluator: Evaluator, costs: dict[float, float]
) -> list[Callback]:
    """List the callbacks in order. The config's come first, so that a stop of theirs is saved."""
    run, settings = recorder.run, recorder.experiment.train
    rows = rows_until(recorder.checkpoint)
    scoring = [RunScores(run, evaluator, settings)] if evaluator.metrics else []
    every, log_reals = settings.sample_every_kimg, recorder.experiment.wandb.log_reals
    return [
        *build_collection(recorder.experiment, "callbacks", recorder.images.spec).values(),
        stop,
        Stats(
            every_kimg=settings.log_every_kimg,
            seconds=max((row.get("seconds", 0) for row in rows), default=0),
        ),
        *scoring,
        Samples(every_kimg=every, folder=run.path / "samples", log_reals=log_reals),
        Health(every_kimg=every),
        Progress(costs=costs),
        recorder,
        Checkpoints(
            folder=run.path,
            every_kimg=settings.checkpoint_every_kimg,
            every_seconds=settings.checkpoint_every_seconds,
            keep_latest=settings.keep_latest,
            keep_milestones=settings.keep_milestones,
            on_saved=recorder.on_saved,
        ),
    ]


def _feed(experiment: Experiment, images: ImageSet) -> ImageDataModule:
    settings, seed = experiment.train, experiment.config["seed"]
    return ImageDataModule(images, batch=settings.batch, seed=seed, workers=settings.workers, endless=True)


def _conclude(run: Run, trainer: Trainer) -> Run:
    """Say how a run stands. One that has trained to its end must also have its models and scores."""
    if trainer.is_global_zero:
        if run.trained:
            mend_models(run)
        if run.trained and not run.scored:
            raise UserError(
                f"{run.path} is trained and saved, but its final score failed. "
                "Resume it to try again, or with metrics=null to finish without."
            )
        _say_end(run)
    return run


def _say_derived(asked: Experiment, settled: Experiment) -> None:
    values = dict(flatten(settled.config))
    derived = [
        f"{path}={values[path]}"
        for path, value in flatten(asked.config)
        if value == AUTO and values.get(path, value) != value and path != "data.reader_version"
    ]
    if derived:
        say("Derived from the data: " + " ".join(derived))


def _say_start(
    run: Run, experiment: Experiment, module: GANModule, trainer: Trainer, kimg: float
) -> dict[float, float]:
    """Say what will be trained, where, and for how long."""
    device, ranks = trainer.strategy.root_device, trainer.world_size
    end = experiment.train.last_kimg
    sizes = [f"{count / 1e6:.2f}M {name}" for name, count in parameter_counts(module).items()]
    say(
        f"{f'Resuming at {kimg:g} kimg' if kimg else 'Training'} in {run.path}: "
        f"{experiment.plugin('variant')[0]} on {ranks} × {device.type}, {' and '.join(sizes)} parameters."
    )
    if end < (needed := grown_kimg(module, experiment)):
        warn(f"train.kimg={end:g} ends before the networks have grown, which takes {needed:,g} kimg.")
    if trainer.is_global_zero:
        # A trial works on a copy with no Trainer or data, which a plugin may not allow.
        with warn_on_error(
            "The estimate of the run's length", RuntimeError, TypeError, AttributeError, KeyError
        ):
            return estimate(module, experiment.train, kimg, device, ranks)
    return {}


def _say_end(run: Run) -> None:
    resume, record = f"sgan resume {shlex.quote(run.path.as_posix())}", run.record
    if not run.trained:
        say(f"Stopped, unfinished, at {run.kimg:g} kimg. Continue with: {resume}")
        return
    lines = []
    if best := record.get("best"):
        score = f"{best['name']} {best['value']:.4g} at {best['kimg']:g} kimg"
        caveat = ", extractor used in training" * best.get("flattered", False)
        lines.append(f"Best model: {run.best_file} ({score}{caveat})")
    lines += [f"Latest model: {run.model_file}", *(f"Last grid: {path}" for path in run.samples[-1:])]
    if not run.grown:
        lines.append(
            f"Error: The run ended at {run.kimg:g} kimg, before the networks have grown, so its model draws "
            f"enlarged images. To reach the full size: {resume} train.kimg={math.ceil(record['grown_kimg'])}"
        )
    elif record.get("stopped_early"):
        lines.append(
            f"Finished early, at {run.kimg:g} kimg: a callback stopped it. To go on: {resume} callbacks=null"
        )
    else:
        lines.append(f"Finished at {run.kimg:g} kimg. To go on, raise train.kimg.")
    say("\n".join(lines))


def _default_folder(configs: tuple[ConfigSource, ...], config: Config) -> Path:
    """Return a name that depends only on the command, so that repeating it continues the run."""
    if agent := agent_run():  # its runs differ only in their overrides
        return Path("runs", f"sweep-{os.environ['WANDB_SWEEP_ID']}", agent)
    named = [Path(config) for config in configs if isinstance(config, str | Path) and not is_override(config)]
    words = [path.stem if path.suffix in (".yaml", ".yml") else str(path) for path in named[-1:]]
    source = str(dict(flatten(config)).get("data.source"))
    if source != "sample" or not words:
        words.append(user_path(source).resolve().stem.strip("<>"))
    return Path("runs", re.sub(r"[^\w.]+", "-", "-".join(words)))
