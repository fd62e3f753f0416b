"""Reads YAML files, built-in names and KEY=VALUE overrides into a flat list of layers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.config.blanks import interpret_blanks
from sgan_lightning.config.sections import SETTINGS
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import LocalPath

Config: TypeAlias = dict[Any, Any]
ConfigSource: TypeAlias = str | Path | Mapping[str, Any]

MAX_DEPTH = 32  # of `extends`, and of mappings within mappings
MAX_LAYERS = 256
MAX_BYTES = 1 << 20
_UNREADABLE = (yaml.YAMLError, OmegaConfBaseException, OSError, ValueError, RecursionError)


@dataclass(frozen=True)
class Layer:
    config: Config
    builtin: bool = False


@cache
def builtins() -> dict[str, list[tuple[str, Path]]]:
    """Each installed config's name, with every distribution and file that claims it."""
    found: dict[str, list[tuple[str, Path]]] = {}
    for entry in registry.entries("configs"):
        try:
            root = Path(str(files(entry.load())))
        except Exception:  # a broken plugin must fail only those who ask for it; `sgan plugins` shows why
            continue
        for path in sorted(root.rglob("*.yaml")):
            name = path.relative_to(root).with_suffix("").as_posix()
            found.setdefault(name, []).append((registry.distribution(entry), path))
    return found


def is_override(argument: ConfigSource) -> bool:
    return isinstance(argument, str) and "=" in argument and not _is_file(Path(argument))


def read_layers(sources: Sequence[ConfigSource]) -> list[Layer]:
    """Every layer in the order in which it applies: what a file `extends` comes before it, and only once."""
    seen: set[Path] = set()
    layers = list(
        islice((layer for source in sources for layer in _expand(source, Path(), (), seen)), MAX_LAYERS + 1)
    )
    if len(layers) > MAX_LAYERS:
        raise UserError(f"The configuration extends more than {MAX_LAYERS} files.")
    return layers


def read_override(argument: str) -> Config:
    key, _, text = argument.partition("=")
    if not re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", key) or not text:
        raise UserError(f"'{argument}' is not an override. Write KEY=VALUE, such as train.kimg=100.")
    if takes_text(key) and text != "null" and text[0] not in "'\"":
        value: Any = text  # a folder called 2024 or "a #1" is not YAML
    else:
        try:
            value = _unresolved(OmegaConf.from_dotlist([f"value={text}"]))["value"]
        except _UNREADABLE as error:
            raise UserError(f"The value of '{argument}' is not valid YAML: {_first_lines(error)}") from None
    for part in reversed(key.split(".")):
        value = {schema.as_key(part): value}
    return _checked(value, argument)


def read_file(path: Path) -> Config:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"it is larger than {MAX_BYTES >> 20} MB")
        config = _unresolved(OmegaConf.load(path))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except _UNREADABLE as error:
        raise UserError(f"{path} cannot be read as a YAML config: {_first_lines(error)}") from None
    if not isinstance(config, dict):
        raise UserError(f"{path} must hold a mapping of settings, such as `data: {{source: photos}}`.")
    interpret_blanks(_checked(config, str(path)), path.read_text(encoding="utf-8"), str(path))
    return config


def _expand(source: ConfigSource, folder: Path, chain: tuple[Path, ...], seen: set[Path]) -> Iterator[Layer]:
    builtin = False
    if isinstance(source, Mapping):
        config = _checked(
            schema.plain(_unresolved(source) if OmegaConf.is_config(source) else source), "A config"
        )
        chain = (Path(),)  # its parents are parents too
    else:
        path, builtin = _locate(str(source), folder, chain)
        if path in chain:
            raise UserError(
                "Configs extend each other in a circle: " + " > ".join(p.name for p in (*chain, path))
            )
        if chain and path in seen:  # applying a shared parent again would undo its first child
            return
        seen.add(path)
        if len(chain) >= MAX_DEPTH:
            raise UserError(f"`extends` is nested more than {MAX_DEPTH} deep at {path}.")
        config, folder, chain = read_file(path), path.parent, (*chain, path)
    parents = config.pop("extends", None) or []
    for parent in parents if isinstance(parents, list) else [parents]:
        yield from _expand(str(parent), folder, chain, seen)
    yield Layer(config, builtin)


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


def _unresolved(config: Any) -> Any:
    return OmegaConf.to_container(config, resolve=False)


def _checked(config: Config, origin: str) -> Config:
    level: list[Any] = [config]
    for _ in range(MAX_DEPTH):
        containers = (node for node in level if isinstance(node, dict | list))
        level = [
            child for node in containers for child in (node.values() if isinstance(node, dict) else node)
        ]
    if level:
        raise UserError(f"{origin} is nested more than {MAX_DEPTH} deep.")
    return config


def _first_lines(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return f"it is nested more than {MAX_DEPTH} deep"
    return " ".join(line.strip() for line in str(error).splitlines()[:4])
