"""Turns the arguments of a sweep into its runs, each with a name and a valid config."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sgan_lightning.config import schema
from sgan_lightning.config.compose import compose, flatten, overrides
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.layers import Config, ConfigSource, builtins, is_override, read_file, takes_text
from sgan_lightning.config.paths import public_name
from sgan_lightning.config.sections import COLLECTIONS
from sgan_lightning.console import say
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import InMemorySource
from sgan_lightning.runs import Run, transfer
from sgan_lightning.sweeps.space import Arm, Point, Space, arm_arguments, as_override

LONGEST_NAME = 80


@dataclass(frozen=True)
class PlannedRun:
    """One run of a sweep: its folder, and the experiment that it is to train."""

    run: Run
    experiment: Experiment

    @property
    def name(self) -> str:
        return self.run.path.name

    @property
    def finished(self) -> bool:
        """Whether the run has reached the sweep's train.kimg, which may have changed since."""
        if not (self.run.started and self.run.checkpoints):
            return False
        recorded = self.run.experiment
        wanted = self.experiment.continuing(recorded).train.last_kimg
        if wanted == recorded.train.last_kimg:
            return self.run.finished
        return self.run.kimg >= wanted and self.run.grown


class Design:
    """A sweep's arguments. Each run merges `configs`, its arm, `shared` and its point, in that order."""

    def __init__(self, arguments: Sequence[ConfigSource], options: Mapping[str, Any]) -> None:
        """Sort the arguments. A config with a `sweep:` section is the sweep file, and options add to that."""
        self.configs: list[ConfigSource] = []
        self.shared: list[ConfigSource] = []
        self.section: dict[str, Any] = {}
        self.file: Path | None = None
        for argument in arguments:
            if is_override(argument) or isinstance(argument, Mapping):
                self.shared.append(argument)
            elif "sweep" in (config := _own_file(argument)):
                self._take(user_path(argument), config)
            else:
                self.configs.append(argument)
        for key, value in options.items():
            old = self.section.get(key)
            if isinstance(value, Mapping):
                self.section[key] = (old if isinstance(old, dict) else {}) | dict(value)
            elif value is not None:
                self.section[key] = value
        self.space: Space = schema.construct(Space, self.section, path="sweep")

    def _take(self, file: Path, config: Config) -> None:
        if self.file:
            raise UserError(f"{self.file} and {file} are both sweep files. Give one.")
        self.file, self.section = file, config.pop("sweep")
        if not isinstance(self.section, dict):
            raise UserError(f"{file}: `sweep` must be a mapping, with arms, grid or random.")
        _refuse_misread_names(file, self.section)
        parents = config.pop("extends", None) or []
        self.configs += [self._near(str(name)) for name in (parents if type(parents) is list else [parents])]
        self.shared.append(config)

    def _near(self, name: str) -> str:
        """Look for a file beside the sweep file, as `extends` does."""
        beside = (self.file or Path()).parent / name
        return str(beside) if name not in builtins() and beside.is_file() else name

    def default_folder(self) -> Path:
        """Return a name that depends only on the command, so that repeating it continues the sweep."""
        if self.file:
            return Path("runs", self.file.stem)
        keys = (self.space.grid or {}) | (self.space.random or {})
        varied = [*(self.space.arms or {}), *map(_last_word, keys)]
        return Path("runs", _slug("-".join(["sweep", *map(str, varied)])))

    def jobs(self, folder: Path) -> list[PlannedRun]:
        jobs: dict[str, PlannedRun] = {}
        for arm_name, arm in (self.space.arms or {"": None}).items():
            for point in self.space.points():
                name = _name(str(arm_name), point)
                with checking(name):
                    experiment = self._experiment(arm, point)
                group = experiment.wandb.group or _group(folder, str(arm_name), point)
                job = PlannedRun(Run(folder / name), experiment.updated("wandb", group=group))
                if (first := jobs.setdefault(json.dumps(experiment.config), job)).name != name:
                    say(f"{name} is left out: it is the same experiment as {first.name}.")
        if len({job.name.casefold() for job in jobs.values()}) < len(jobs):
            raise UserError("Two runs would share a folder. Give arms names that differ by more than case.")
        return list(jobs.values())

    def _experiment(self, arm: Arm, point: Point) -> Experiment:
        arguments = arm_arguments(arm)
        point = {key: _entries(value) if key in COLLECTIONS else value for key, value in point.items()}
        # A setting of an entry that the arm removes must not bring the entry back.
        changes = flatten(overrides(filter(is_override, arguments)))
        removed = tuple(f"{key}." for key, value in changes if value is None)
        point = {key: value for key, value in point.items() if not key.startswith(removed)}
        config = compose(
            [
                *self.configs,
                *(self._near(argument) for argument in arguments if not is_override(argument)),
                *self.shared,
                *filter(is_override, arguments),
                *(as_override(key, value) for key, value in point.items()),
            ],
            transfer.inherited,
        )
        # To sweep a whole collection is to choose its entries, so the base's others must not stay.
        for section in point.keys() & COLLECTIONS:
            if isinstance(chosen := point[section] or {}, dict):
                config[section] = {key: (config[section] or {}).get(key) for key in chosen}
        experiment = Experiment.validate(config)
        if isinstance(experiment.data.source, InMemorySource):
            raise UserError("Each run is a process of its own, so data.source cannot be a Python object.")
        return experiment


@contextmanager
def checking(name: str) -> Iterator[None]:
    """Make the block's errors name the run that they are about."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Nothing was trained, because a run cannot start.\n{name}: {error}") from error


def _own_file(argument: str | Path) -> Config:
    path = user_path(argument)
    return read_file(path) if str(argument) not in builtins() and path.is_file() else {}


def _refuse_misread_names(file: Path, section: Config) -> None:
    """Refuse names that YAML has misread: it makes `off` a boolean and 007 a number."""
    arms, grid, drawn = (section.get(key) for key in ("arms", "grid", "random"))
    names = [name for name in arms if type(name) is not int] if isinstance(arms, dict) else []
    for key, values in (item for node in (grid, drawn) if isinstance(node, dict) for item in node.items()):
        if takes_text(str(key)) and isinstance(values, list):
            names += [value for value in values if value is not None]
    if misread := [name for name in names if not isinstance(name, str)]:
        raise UserError(f"{file}: YAML read a name as {misread[0]!r}, not as text. Put it in quotes.")


def _entries(value: Any) -> Any:
    """Expand `ada` or `[blur, ada]` to entries, which keep the settings that the base gives them."""
    names = [value] if isinstance(value, str) else value
    return {str(name): {} for name in names} if isinstance(names, list) else value


def _name(arm: str, point: Point) -> str:
    """Make a name such as ada_loss-hinge_seed-0. It depends on no other run, so a sweep can grow."""

    def spelled(spell: Callable[[Any], str]) -> str:
        words = [f"{_last_word(key)}-{spell(value)}" for key, value in point.items()]
        return "_".join(filter(None, [arm, *words]))

    name, exact = _slug(spelled(_brief)), spelled(lambda value: "none" if value is None else str(value))
    if name and name == exact:
        return name
    return f"{name or 'run'}-{hashlib.sha256(ascii(exact).encode()).hexdigest()[:6]}"


def _group(folder: Path, arm: str, point: Point) -> str:
    """Name the W&B group of the runs that differ only in their seed, such as study.ada_loss-hinge."""
    point = {key: value for key, value in point.items() if key != "seed"}
    return _slug(folder.resolve().name)[:40] + (f".{_name(arm, point)}" if arm or point else "")


def _brief(value: Any) -> str:
    """Shorten a value for a name that others see: a path to its last part, and a mapping to its keys."""
    if isinstance(value, dict | list):
        return "-".join(map(_brief, value))
    return "none" if value is None else Path(public_name(str(value))).name


def _last_word(key: str) -> str:
    return key.removesuffix(".name").rpartition(".")[2]


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text)[:LONGEST_NAME].strip("-.")
