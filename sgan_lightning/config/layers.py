"""Reads YAML files, built-in names and KEY=VALUE overrides into a flat list of layers."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self, TypeAlias, cast

from omegaconf import OmegaConf

from sgan_lightning import registry
from sgan_lightning.config import schema, syntax
from sgan_lightning.config.sections import SETTINGS
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import InMemorySource, LocalPath

Config: TypeAlias = dict[Any, Any]
ConfigSource: TypeAlias = str | Path | Mapping[str, Any]

MAX_FILES = 256
MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Layer:
    config: Config
    transfer: Config  # applies only when fine-tuning
    builtin: bool

    @classmethod
    def of(cls, config: Config, builtin: bool = False) -> Self:
        if not isinstance(transfer := config.pop("transfer", None) or {}, dict):
            raise UserError("transfer: expected a mapping of the settings that apply when fine-tuning.")
        return cls(config, transfer, builtin)


@cache
def builtins() -> dict[str, list[tuple[str, Path]]]:
    """Return each installed config's name, with every distribution and file that claims it."""
    found: dict[str, list[tuple[str, Path]]] = {}
    for entry in registry.entries("configs"):
        try:
            root = Path(str(files(registry.load_entry(entry))))
        except UserError:  # a broken plugin must not stop the others, and `sgan plugins` shows its error
            continue
        for path in sorted(root.rglob("*.yaml")):
            name = path.relative_to(root).with_suffix("").as_posix()
            found.setdefault(name, []).append((registry.distribution(entry), path))
    return found


def is_override(argument: ConfigSource) -> bool:
    return isinstance(argument, str) and "=" in argument and not _is_file(Path(argument))


def read_layers(sources: Sequence[ConfigSource]) -> list[Layer]:
    """Return the layers in order. What a file `extends` comes before it, unless it has come already."""
    seen: set[Path] = set()
    return [layer for source in sources for layer in _expand(source, Path(), (), seen)]


def read_override(argument: str) -> Config:
    key, _, text = argument.partition("=")
    if not re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", key) or not text:
        raise UserError(f"'{argument}' is not an override. Write KEY=VALUE, such as train.kimg=100.")
    if text in ("null", "None"):  # the second is how W&B's agent spells it
        value: Any = None
    elif takes_text(key) and text[0] not in "'\"":
        value = text  # a folder called 2024 or "a #1" is not YAML
    else:
        try:
            value = syntax.parse(text)
        except UserError as error:
            raise UserError(f"The value of '{argument}' is not valid YAML: {error}") from None
    if key.count(".") >= syntax.MAX_DEPTH:
        raise UserError(f"{key} is nested more than {syntax.MAX_DEPTH} deep.")
    for part in reversed(key.split(".")):
        value = {schema.as_key(part): value}
    return value


def read_file(path: Path) -> Config:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"it is larger than {MAX_BYTES >> 20} MB")
        config = syntax.parse(path.read_text(encoding="utf-8-sig"), is_config=True)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (UserError, OSError) as error:
        raise UserError(f"{path} cannot be read as a YAML config: {error}") from None
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold a mapping of settings, such as `data: {{source: photos}}`.")
    return config


def read_mapping(source: Mapping[str, Any]) -> Config:
    config = cast(Config, OmegaConf.to_container(source) if OmegaConf.is_config(source) else dict(source))
    data = config.get("data")
    if isinstance(data, Mapping) and not isinstance(data.get("source"), str | os.PathLike | None):
        config["data"] = {**data, "source": InMemorySource.of(data["source"])}
    try:
        return schema.plain(config)
    except (ValueError, RecursionError) as error:
        raise UserError(f"A config holds only numbers, text, lists and mappings. {error}") from None


def _expand(source: ConfigSource, folder: Path, chain: tuple[Path, ...], seen: set[Path]) -> Iterator[Layer]:
    builtin = False
    if isinstance(source, Mapping):
        config = read_mapping(source)
        chain = (Path(),)  # non-empty, so that what it extends counts as a parent
    else:
        path, builtin = _locate(str(source), folder, chain)
        if path in chain:
            circle = " > ".join(file.name for file in (*chain, path))
            raise UserError(f"Configs extend each other in a circle: {circle}")
        if chain and path in seen:  # applying a shared parent again would undo its first child
            return
        seen.add(path)
        if len(seen) > MAX_FILES:
            raise UserError(f"The configuration extends more than {MAX_FILES} files.")
        config, folder, chain = read_file(path), path.parent, (*chain, path)
    parents = config.pop("extends", None) or []
    for parent in parents if isinstance(parents, list) else [parents]:
        yield from _expand(str(parent), folder, chain, seen)
    yield Layer.of(config, builtin)


def _locate(name: str, folder: Path, chain: tuple[Path, ...]) -> tuple[Path, bool]:
    if name in builtins():
        (owner, path), *rivals = builtins()[name]
        if rivals:
            raise UserError(f"{owner} and {rivals[0][0]} both install the config '{name}'. Uninstall one.")
        return path, True
    path = folder / user_path(name)
    if _is_file(path):
        return path.resolve(), False
    asker = f" (extended by {chain[-1]})" if chain and chain[-1].name else ""
    if name.partition(".")[0] in SETTINGS and not name.endswith((".yaml", ".yml")):
        raise UserError(f"'{name}' has no value. Write an override as {name}=VALUE.")
    if path.is_dir():
        raise UserError(f"'{name}'{asker} is a folder, not a config. For images, write data.source={name}.")
    nearby = [*builtins(), *(str(Path(name).with_name(file.name)) for file in path.parent.glob("*.y*ml"))]
    raise UserError(f"'{name}'{asker} is neither a file nor a built-in config. {suggest(name, nearby)}")


def _is_file(path: Path) -> bool:
    try:
        return user_path(path).is_file()
    except (OSError, UserError):  # too long for a file name, or ~ of no user
        return False


def takes_text(key: str) -> bool:
    section, _, name = key.partition(".")
    parameter = schema.parameters(SETTINGS[section]).get(name) if section in SETTINGS else None
    return parameter is not None and parameter.annotation in (str, str | None, LocalPath, LocalPath | None)
