"""Weights & Biases: offline unless asked, never prompting, and told nothing that identifies the machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lightning.pytorch.loggers import WandbLogger

from sgan_lightning.callbacks.publishing import expendable
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.sections import WandbSettings
from sgan_lightning.errors import UserError
from sgan_lightning.models.reading import RUN_MODEL
from sgan_lightning.runs.folder import Run
from sgan_lightning.runs.logs import RowLogger

UNFINISHED = 75  # as the command exits


def wandb_mode(settings: WandbSettings) -> Literal["offline", "online", "disabled"]:
    """The more private of the config and WANDB_MODE, except that either can ask to be online."""
    asked = os.environ.get("WANDB_MODE", "").lower()
    if "disabled" in (asked, settings.mode):
        return "disabled"
    if asked in ("offline", "dryrun") or "online" not in (asked, settings.mode):
        return "offline"
    if not _logged_in():
        raise UserError(
            "W&B is set to be online but has no key. Run `wandb login`, or set wandb.mode=offline."
        )
    return "online"


def _logged_in() -> bool:
    wandb = _import_wandb()
    return wandb.run is not None or wandb.login(prompt=False, verify=False)


def _import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


class AgentRun(NamedTuple):
    sweep: str
    id: str


def agent_run() -> AgentRun | None:
    """The run that a W&B sweep agent has started this process for, if it has."""
    names = [os.environ.get(name, "") for name in ("WANDB_SWEEP_ID", "WANDB_RUN_ID")]
    return AgentRun(*names) if all(names) else None


def open_session(
    settings: WandbSettings, folder: Path, run_id: str | None = None, *, resumed: bool = False, **details: Any
) -> Any:
    """A W&B run that keeps its files in `folder`, or None if W&B is disabled."""
    mode = wandb_mode(settings)
    if mode == "disabled":
        return None
    wandb = _import_wandb()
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
    """Each row of metrics.jsonl is a step, and the steps rise through every start of a run."""

    def __init__(self, session: Any, counter: Path, step: int) -> None:
        super().__init__(experiment=session)
        self.row, self.counter, self.step = {}, counter, step

    def log_image(self, key: str, images: list[Any], step: int | None = None, **_: Any) -> None:
        import wandb

        self.row[key] = wandb.Image(images[0]) if len(images) == 1 else list(map(wandb.Image, images))

    def write(self, row: dict[str, Any]) -> None:
        self.step += 1
        self.counter.write_text(str(self.step))  # first, so that a kill can only leave a gap
        self.experiment.log(row, step=self.step - 1, commit=True)
        for warning in row.get("warnings", ()):
            self.experiment.alert(title="Training health", text=warning, level="WARN")


@contextmanager
def open_logger(run: Run, experiment: Experiment, run_id: str) -> Iterator[list[Wandb]]:
    """The run's logger, unless W&B is disabled. Its exit code is the command's."""
    config, resumed = _text_keys(experiment.shareable()), run.started
    session = open_session(experiment.wandb, run.path, run_id, resumed=resumed, config=config)
    if session is None:
        yield []
        return
    counter, step, code = run.path / "wandb" / "next-step", len(run.rows), 1
    with suppress(OSError, ValueError):
        step = int(counter.read_text())
    try:
        session.define_metric("*", step_metric="kimg")
        yield [Wandb(session, counter, step)]
        code = 0 if run.finished else UNFINISHED
        if code == 0 and experiment.wandb.log_model:
            with expendable("Logging the model to W&B"):
                _log_model(session, run)
    finally:
        with expendable("Closing W&B"):
            session.finish(exit_code=code)


def _log_model(session: Any, run: Run) -> None:
    import wandb

    best = run.record.get("best")
    artifact = wandb.Artifact(f"model-{session.id}", type="model", metadata=best)
    artifact.add_file(str(run.best_file if best else run.model_file), name=RUN_MODEL)
    session.log_artifact(artifact, aliases=["best"] if best else [])


def _text_keys(node: Any) -> Any:
    return {str(key): _text_keys(value) for key, value in node.items()} if isinstance(node, dict) else node
