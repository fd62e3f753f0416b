"""Logs to Weights & Biases. It stays offline unless asked, and never identifies the machine."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger

from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.sections import WandbSettings
from sgan_lightning.errors import UserError
from sgan_lightning.models.reading import RUN_MODEL
from sgan_lightning.runs.folder import Run
from sgan_lightning.runs.logs import RowLogger
from sgan_lightning.training.publishing import warn_on_error


def wandb_mode(settings: WandbSettings) -> Literal["offline", "online", "disabled"]:
    """Return the more private of the config's mode and WANDB_MODE, except that either can ask for online."""
    asked = os.environ.get("WANDB_MODE", "").lower()
    if "disabled" in (asked, settings.mode):
        return "disabled"
    if asked in ("offline", "dryrun") or "online" not in (asked, settings.mode):
        return "offline"
    wandb = import_wandb()
    if wandb.run is None and not wandb.login(prompt=False, verify=False):
        raise UserError(
            "W&B is set to be online but has no key. Run `wandb login`, or set wandb.mode=offline."
        )
    return "online"


def import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def agent_run() -> str | None:
    """Return the id of the run that a W&B sweep agent has started this process for, if it has."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def open_session(
    settings: WandbSettings, folder: Path, run_id: str | None = None, *, resumed: bool = False, **details: Any
) -> Any:
    """Start a W&B run that keeps its files in `folder`."""
    mode, wandb = wandb_mode(settings), import_wandb()
    if not agent_run():  # it has chosen these already, and W&B warns of any attempt to set them
        details |= {"id": run_id, "project": settings.project, "entity": settings.entity}
    return wandb.init(
        mode=mode,
        dir=folder,
        resume="allow" if run_id and (resumed or mode == "online") else None,
        reinit="create_new",
        name=settings.name or folder.resolve().name.encode(errors="replace").decode(),
        group=settings.group,
        tags=settings.tags,
        settings=wandb.Settings(
            resumed=resumed and mode == "offline",  # online, the server says so
            host="hidden",
            console="off",
            silent=mode == "offline",
            symlink=False,
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,  # its monitor also probes for cloud metadata; `Stats` logs the load
            x_disable_machine_info=True,
            x_save_requirements=False,
        ),
        **details,
    )


class Wandb(RowLogger, WandbLogger):
    """Logs each row of metrics.jsonl as a step. The steps rise through every start of a run."""

    def __init__(self, session: Any, counter: Path, step: int) -> None:
        super().__init__(experiment=session)
        self.row, self.counter, self.step = {}, counter, step
        self.thread = ThreadPoolExecutor(1)  # W&B encodes pictures as it is given them
        self.job: Future[None] = self.thread.submit(lambda: None)

    def log_image(self, key: str, images: list[Any], step: int | None = None, **_: Any) -> None:
        self.row[key] = tuple(images)

    def write(self, row: dict[str, Any]) -> None:
        self.job.result()
        self.job = self.thread.submit(self._send, row)

    def _send(self, row: dict[str, Any]) -> None:
        image, self.step = import_wandb().Image, self.step + 1
        with _warn_on_error("Logging to W&B"):
            for key, images in row.items():
                if isinstance(images, tuple):
                    row[key] = image(images[0]) if len(images) == 1 else list(map(image, images))
            self.counter.write_text(str(self.step))  # first, so that a kill can only leave a gap
            self.experiment.log(row, step=self.step - 1, commit=True)
            for warning in row.get("warnings", ()):
                self.experiment.alert(title="Training health", text=warning, level="WARN")


@contextmanager
def open_logger(run: Run, experiment: Experiment, run_id: str) -> Iterator[list[Wandb]]:
    """Yield the run's logger, unless W&B is disabled or fails to start. Its exit code is the command's."""
    config, session = json.loads(json.dumps(experiment.shareable())), None  # W&B takes only text as keys
    if wandb_mode(experiment.wandb) != "disabled":
        with _warn_on_error("Starting W&B"):
            session = open_session(experiment.wandb, run.path, run_id, resumed=run.started, config=config)
            session.define_metric("*", step_metric="kimg")
    if session is None:
        yield []
        return
    counter, step, code = run.path / "wandb" / "next-step", len(run.rows), 1
    with suppress(OSError, ValueError):
        step = int(counter.read_text())
    logger = Wandb(session, counter, step)
    try:
        with logger.thread:
            yield [logger]
        logger.job.result()
        code = run.exit_status
        if code == 0 and experiment.wandb.log_model:
            with _warn_on_error("Logging the model to W&B"):
                _log_model(session, run)
    finally:
        with _warn_on_error("Closing W&B"):
            session.finish(exit_code=code)


def _warn_on_error(what: str) -> AbstractContextManager[None]:
    return warn_on_error(what, import_wandb().Error)


def _log_model(session: Any, run: Run) -> None:
    best = run.record.get("best")
    artifact = import_wandb().Artifact(f"model-{session.id}", type="model", metadata=best)
    artifact.add_file(str(run.best_file if best else run.model_file), name=RUN_MODEL)
    session.log_artifact(artifact, aliases=["best"] if best else [])
