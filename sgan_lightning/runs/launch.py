"""`train` and `resume`."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

import torch.distributed as dist

from sgan_lightning.config.compose import compose, merge, overrides
from sgan_lightning.config.experiment import Experiment, flatten
from sgan_lightning.config.layers import Config, ConfigSource, is_override
from sgan_lightning.config.schema import AUTO
from sgan_lightning.console import console, say
from sgan_lightning.data import ImageSet, open_images
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, user_path
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.runs import continuation, transfer
from sgan_lightning.runs.assembly import build_evaluator, build_module, build_trainer, quiet_lightning
from sgan_lightning.runs.checkpoints import SafeCheckpointIO
from sgan_lightning.runs.folder import Run, kimg_of
from sgan_lightning.runs.memory import check_batches
from sgan_lightning.runs.supervisor import Supervisor
from sgan_lightning.runs.tracking import agent_run, wandb_mode


def train(*configs: ConfigSource, out: str | os.PathLike[str] | None = None) -> Run:
    """Train configs (names, YAML files or dicts) and "KEY=VALUE" overrides, or continue them in `out`.

    >>> run = train("demo/stylegan2-ada", "data.source=photos", {"train": {"kimg": 20}}, out="runs/photos")
    """
    run = Run(os.fspath(out) if out else _default_folder(configs, compose(configs)))
    # A fine-tuning run that is under way has its own copy of the architecture, and needs the model no more.
    underway = bool(run.checkpoints) and run.started and run.experiment.train.init_from is not None
    config = compose(
        configs, lambda model: transfer.inherited_by(run) if underway else transfer.inherited(model)
    )
    return _launch(Experiment.validate(config), run)


def resume(
    run: str | os.PathLike[str],
    *changes: str,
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
        return _launch(experiment, branch, continuation.checkpoint_at(source, from_kimg))
    continuation.check_same_branch(source, branch, from_kimg)
    return _launch(experiment, branch)


def preview(*configs: ConfigSource) -> Experiment:
    """The validated experiment, without reading any data. A recipe may be shown before it has a source."""
    config = compose(configs, transfer.inherited)
    experiment = Experiment.validate(merge({"data": {"source": "???"}}, config))
    size, channels = experiment.data.resolution, experiment.data.channels
    if size == "auto":
        return experiment
    height, width = (size, size) if isinstance(size, int) else size
    return experiment.derive(ImageSpec(3 if channels == "auto" else channels, height, width))


def download(*configs: ConfigSource) -> None:
    """Fill the caches with all that training these configs would fetch or prepare."""
    experiment = Experiment.validate(compose(configs, transfer.inherited))
    images = open_images(experiment.data)
    experiment = _settle(experiment, images)
    module = build_module(experiment, images.spec)
    build_evaluator(experiment, images, module)
    say(f"Everything is in {cache_dir('')} and the Hugging Face cache.")


def _launch(experiment: Experiment, run: Run, parent: Path | None = None) -> Run:
    wandb_mode(experiment.wandb)
    with ExitStack() as stack:
        stack.enter_context(quiet_lightning())
        storage = SafeCheckpointIO()
        trainer = build_trainer(experiment, run.path, [storage])
        if not trainer.is_global_zero:
            console.quiet = True
        # Every rank reads the folder here. Only the first writes, and only once all have joined.
        run.refuse_foreign_files(experiment.data.source)
        if run.started:
            experiment = experiment.continuing(run.experiment)
            continuation.check_same_settings(run, experiment)
        images = open_images(experiment.data)
        experiment = _settle(experiment, images)
        module = build_module(experiment, images.spec)
        check_batches(experiment.train, module, trainer.world_size)
        if trainer.is_global_zero:
            stack.enter_context(run.locked())
        if run.started:
            continuation.check_same_data(run, images)

        checkpoint = continuation.newest_whole_checkpoint(run) or parent
        if checkpoint and run.started and experiment.train.init_from != run.experiment.train.init_from:
            transfer.check_same_origin(checkpoint, str(experiment.train.init_from))
        if checkpoint and kimg_of(checkpoint) >= experiment.train.last_kimg:
            return _already_there(run, checkpoint, parent)
        if experiment.train.init_from and not checkpoint:
            module.about["origin"] = transfer.initialize(module, experiment.train.init_from)
        evaluator = build_evaluator(experiment, images, module, trainer.strategy.root_device)

        supervisor = Supervisor(run, experiment, images, evaluator, storage, checkpoint)
        trainer.callbacks.append(supervisor)  # type: ignore[attr-defined]
        if trainer.world_size > 1 and not dist.is_initialized():
            stack.callback(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        trainer.fit(module, _feed(experiment, images), ckpt_path=checkpoint, weights_only=True)
    return run


def _settle(experiment: Experiment, images: ImageSet) -> Experiment:
    """Fix what the data decides, and make paths absolute so that the run resumes from any directory."""
    found = {"resolution": images.settings.resolution, "channels": images.settings.channels}
    settled = experiment.updated("data", **found).derive(images.spec).with_absolute_paths()
    values = dict(flatten(settled.config))
    derived = [
        f"{path}={values[path]}"
        for path, value in flatten(experiment.config)
        if value == AUTO != values.get(path, AUTO)
    ]
    if derived:
        say("Derived from the data: " + " ".join(derived))
    return settled


def _feed(experiment: Experiment, images: ImageSet) -> ImageDataModule:
    workers = experiment.train.workers
    if workers == "auto":
        workers = 0 if images.source is None else min(os.cpu_count() or 1, 8)
    seed = experiment.config["seed"]
    return ImageDataModule(images, batch=experiment.train.batch, seed=seed, workers=workers, endless=True)


def _already_there(run: Run, checkpoint: Path, parent: Path | None) -> Run:
    if checkpoint == parent:
        raise UserError(f"That checkpoint is at {kimg_of(checkpoint):g} kimg already. Raise train.kimg.")
    say(f"{run.path} has reached {kimg_of(checkpoint):g} kimg. To go on, raise train.kimg.")
    return run


def _default_folder(configs: tuple[ConfigSource, ...], config: Config) -> Path:
    """The same for the same command, so that repeating it continues the run."""
    if agent := agent_run():  # its runs differ only in their overrides
        return Path("runs", f"sweep-{agent.sweep}", agent.id)
    named = [Path(config) for config in configs if isinstance(config, str | Path) and not is_override(config)]
    words = [path.stem if path.suffix in (".yaml", ".yml") else str(path) for path in named[-1:]]
    source = str(dict(flatten(config)).get("data.source"))
    if source != "sample" or not words:
        words.append(user_path(source).resolve().stem)
    return Path("runs", re.sub(r"[^\w.]+", "-", "-".join(words)))
