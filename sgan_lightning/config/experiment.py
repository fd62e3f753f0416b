"""A validated config, with every default filled in."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import torch
from omegaconf import MISSING
from pydantic import Field

from sgan_lightning import registry
from sgan_lightning.config import paths, schema, syntax
from sgan_lightning.config.compose import flatten, merge
from sgan_lightning.config.layers import Config
from sgan_lightning.config.schema import AUTO
from sgan_lightning.config.sections import (
    COLLECTIONS,
    COMPONENTS,
    LEARNING,
    SETTINGS,
    TrainSettings,
    WandbSettings,
    implied_name,
)
from sgan_lightning.data import DataSettings, upgraded
from sgan_lightning.devices import choose_device
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.interfaces import Clock, Derived, ImageSpec, value_at

PLUGINS = (*COMPONENTS, *COLLECTIONS)
ORDER = ("seed", "data", *PLUGINS, "train", "trainer", "wandb")
A_FILE = "a file"
SEED = schema.Parameter(Annotated[int, Field(ge=0, lt=2**32)], 0, "")


@dataclass(frozen=True)
class Experiment:
    config: Config

    @classmethod
    def validate(cls, config: Config, *, complete: bool = True) -> Self:
        """Report every problem at once, before any data is read. If `complete`, ??? is one of them."""
        problems = [_unknown_section(str(key)) for key in config if key not in ORDER]
        problems += [
            f"{path}: this config leaves it open, so it must be given, as {path}=VALUE."
            for path, value in flatten(config)
            if complete and value == MISSING
        ]
        filled: Config = {}
        try:
            filled["seed"] = SEED.parse(config.get("seed", SEED.default))
        except ValueError as error:
            problems.append(f"seed: {error}")
        for section in ORDER[1:]:
            node = _mapping(config.get(section), section, problems)
            if section in SETTINGS:
                filled[section] = schema.complete(SETTINGS[section], node, section, problems)
            elif section in COMPONENTS:
                filled[section] = _plugin(COMPONENTS[section], node, section, problems)
            else:
                filled[section] = _collection(section, node, problems)
        schema.refuse(problems)
        return cls(filled)

    @classmethod
    def preview(cls, config: Config) -> Self:
        """Validate without reading any data, so that a recipe can be shown before it has a source."""
        experiment = cls.validate(merge({"data": {"source": MISSING}}, config), complete=False)
        size, channels = experiment.data.resolution, experiment.data.channels
        if size == "auto":
            return experiment
        height, width = (size, size) if isinstance(size, int) else size
        return experiment.derive(ImageSpec(3 if channels == "auto" else channels, height, width))

    @classmethod
    def recorded(cls, config: Config) -> Self:
        """Read a started run's config. A setting added since takes its signature's default, never a rule."""
        if isinstance(data := config.get("data"), dict):
            config = config | {"data": upgraded(data)}
        return cls.validate(config, complete=False)._mapped(_with_plain_defaults, PLUGINS)

    @cached_property
    def data(self) -> DataSettings:
        return schema.construct(DataSettings, self.config["data"])

    @cached_property
    def train(self) -> TrainSettings:
        return schema.construct(TrainSettings, self.config["train"])

    @cached_property
    def wandb(self) -> WandbSettings:
        return schema.construct(WandbSettings, self.config["wandb"])

    def plugin(self, section: str, key: str | None = None) -> tuple[str, dict[str, Any]]:
        """Return the name and the settings of a component, or of one entry of a collection."""
        settings = dict(self.config[section] if key is None else self.config[section][key])
        return settings.pop("name", key), settings

    def updated(self, section: str, **settings: Any) -> Self:
        return type(self)(self.config | {section: self.config[section] | schema.plain(settings)})

    @property
    def device(self) -> torch.device:
        """The kind of device that the run will train on. One that is named need not exist on this machine."""
        name = self.config["trainer"]["accelerator"]
        return choose_device() if name == AUTO else torch.device(name.replace("gpu", "cuda"))

    def derive(self, spec: ImageSpec, images: int | None = None) -> Self:
        """Work out every setting that was left "auto". Without `images`, the rules that need it wait."""
        variant = registry.load("variants", self.plugin("variant")[0])
        facts: dict[str, Any] = {"images": images, "device": self.device}

        def fill(cls: type, node: Config, batch: int) -> Config:
            node = dict(node)
            for name, parameter in schema.parameters(cls).items():
                rule = schema.rule(variant, cls, name)
                if cls is TrainSettings and (own := getattr(variant, f"default_{name}", None)) is not None:
                    rule = own if isinstance(own, Derived) else Derived(lambda spec, batch, own=own: own)
                if parameter.is_auto(node.get(name)) and rule and rule.knows(**facts):
                    node[name] = schema.plain(parameter.parse(rule.apply(spec, batch, **facts)))
            return node

        # The length's rule follows the batch. A batch's rule that names the length needs a second round.
        derived = self
        for name in ("batch", "kimg", "batch", "kimg"):
            facts["kimg"] = None if derived.config["train"]["kimg"] == AUTO else derived.train.kimg
            batch = round(value_at(derived.train.batch, Clock(resolution=spec.resolution)))
            node = fill(TrainSettings, {name: derived.config["train"][name]}, batch)
            derived = derived.updated("train", **node)
        if derived.config["train"]["batch"] == AUTO:  # every other rule is given the batch
            return self
        return derived._mapped(lambda cls, node: fill(cls, node, batch), PLUGINS)

    def continuing(self, earlier: "Experiment") -> Self:
        """Take what was left "auto" from the run's first start."""

        def fill(node: Any, saved: Any) -> Any:
            if isinstance(node, dict) and isinstance(saved, dict):
                return {key: fill(value, saved.get(key, value)) for key, value in node.items()}
            return saved if node == AUTO else node

        filled = fill(self.config, earlier.config) | {"trainer": self.config["trainer"]}
        return type(self)(filled).updated("train", workers=self.train.workers)

    def learning_settings(self) -> dict[str, Any]:
        """Return the settings that identify the experiment, by dotted path. `digests` covers files."""
        config = self._with_paths(lambda path: A_FILE, LEARNING).config
        learning = {key: config[key] for key in ("seed", *LEARNING) if key != "optimizers"}
        learning["data"] = {
            key: config["data"][key] for key in ("resolution", "channels", "conditional", "mirror", "balance")
        }
        learning["train"] = {"batch": config["train"]["batch"]}
        learning["train"]["starts from a model"] = self.train.init_from is not None
        learning["order of augmentations"] = list(config["augmentations"])
        for player, node in config["optimizers"].items():
            if node != _plugin("optimizers", {"name": implied_name("optimizers", player)}, player, []):
                learning[f"optimizers.{player}"] = node
        return dict(flatten(learning))

    def digests(self) -> dict[str, Any]:
        """Hash each file that a learning setting names, by dotted path. One that is gone gives None."""
        named = dict(flatten(self._with_paths(lambda path: A_FILE, LEARNING).config))
        hashed = flatten(self._with_paths(paths.digest, LEARNING).config)
        return {path: value for path, value in hashed if value != named[path]}

    def changes_from(self, earlier: "Experiment", digests: dict[str, Any]) -> list[str]:
        """List the differences from `earlier` that affect learning. `digests` are those of its files."""
        saved, wanted = earlier.learning_settings(), self.learning_settings()
        changes = [
            f"{path}: {saved.get(path, 'absent')} there, {wanted.get(path, 'absent')} here"
            for path in saved | wanted
            if saved.get(path, ...) != wanted.get(path, ...)
        ]
        return changes + [
            f"{path}: the file's content differs"
            for path, digest in self.digests().items()
            if digest and digests.get(path) not in (None, digest)
        ]

    def with_absolute_paths(self) -> Self:
        return self._with_paths(paths.absolute, ORDER[1:])

    def shareable(self) -> Config:
        """Cut each local path to its last name, for files and services that others see."""
        return self._mapped(paths.shareable, ORDER[1:]).config

    def _with_paths(self, change: paths.Change, sections: Iterable[str]) -> Self:
        return self._mapped(lambda cls, node: paths.map_paths(cls, node, change), sections)

    def _mapped(self, change: Callable[[type, Config], Config], sections: Iterable[str]) -> Self:
        """Replace the settings of each class in these sections by `change(cls, settings)`."""
        config = deepcopy(self.config)
        for section in sections:
            if section in COLLECTIONS:
                for key, node in config[section].items():
                    node |= change(registry.load(section, node.get("name", key)), node)
            else:
                cls = SETTINGS.get(section) or registry.load(COMPONENTS[section], config[section]["name"])
                config[section] = change(cls, config[section])
        return type(self)(config)

    def to_yaml(self) -> str:
        return syntax.dump(self.updated("data", source=str(self.config["data"]["source"])).config)


def _unknown_section(key: str) -> str:
    section, _, rest = key.partition(".")
    if rest and section in ORDER:
        return f"{key}: dots work only on the command line. In a file, write `{section}: {{{rest}: ...}}`."
    return f"{key}: there is no such section. {suggest(key, ORDER)}"


def _mapping(node: Any, path: str, problems: list[str]) -> Config:
    if node is not None and not isinstance(node, dict):
        problems.append(f"{path}: got {node!r}, expected a mapping such as {{key: value}}, or null.")
    return node if isinstance(node, dict) else {}


def _plugin(group: str, node: Config, path: str, problems: list[str]) -> Config:
    settings = dict(node)
    name = settings.pop("name", None)
    try:
        if name is None:
            raise UserError(f"give its `name`. {suggest('', registry.names(group))}")
        cls = registry.load(group, str(name))
    except UserError as error:
        problems.append(f"{path}: {error}")
        return {}
    return {"name": name} | schema.complete(cls, settings, path, problems)


def _collection(group: str, entries: Config, problems: list[str]) -> Config:
    """Validate a collection. A key names the plugin unless the entry does, so a plugin can appear twice."""
    filled = {}
    for key, entry in entries.items():
        path = f"{group}.{key}"
        if not isinstance(key, str) or "." in key:
            problems.append(f"{path}: an entry's key must be a word without dots.")
        elif entry is not None:
            node = {"name": implied_name(group, key)} | _mapping(entry, path, problems)
            filled[key] = _plugin(group, node, path, problems)
            if filled[key].get("name") == key:
                del filled[key]["name"]
        elif implied_name(group, key) not in registry.names(group):
            hint = suggest(key, registry.names(group))
            problems.append(f"{path}: there is no such entry to remove. {hint}")
    return filled


def _with_plain_defaults(cls: type, node: Config) -> Config:
    left = {name: p for name, p in schema.parameters(cls).items() if p.is_auto(node[name])}
    return node | {
        name: schema.plain(p.default) for name, p in left.items() if p.default is not schema.REQUIRED
    }
