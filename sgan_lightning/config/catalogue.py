"""Describes the installed plugins and configs."""

import inspect
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.config.layers import builtins
from sgan_lightning.config.sections import SETTINGS
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.interfaces import LocalPath


def installed() -> dict[str, list[dict[str, str]]]:
    """List each group's plugins, with where each comes from and what it does, or why it is broken."""
    groups: dict[str, list[dict[str, str]]] = {group: [] for group in registry.GROUPS}
    for name in sorted(builtins(), key=lambda name: ("/" in name, name)):
        groups["configs"] += [_entry(name, owner, _comment(path)) for owner, path in builtins()[name]]
    for group, listed in groups.items():
        for entry in registry.entries(group):
            try:
                summary = _first_line(registry.load(group, entry.name))
                if group == "configs":  # a package, whose files are listed above
                    continue
            except UserError as error:
                summary = f"Broken: {error}"
            listed.append(_entry(entry.name, registry.distribution(entry), summary))
    return groups


def look_up(name: str) -> list[dict[str, Any]]:
    """Return everything of this name, in any group, with its settings."""
    found = [_described(name, "section", "sgan-lightning", SETTINGS[name])] if name in SETTINGS else []
    for group in registry.GROUPS[:-1]:
        if name in registry.names(group):
            owner = registry.distribution(registry.find(group, name))
            found.append(_described(name, group, owner, registry.load(group, name)))
    for owner, path in builtins().get(name, []):
        found.append(_entry(name, owner, _comment(path)) | {"group": "configs", "settings": {}})
    if not found:
        known = {*SETTINGS, *builtins()}.union(*map(registry.names, registry.GROUPS[:-1]))
        raise UserError(f"No plugin is called '{name}'. {suggest(name, known)}")
    return found


def _entry(name: str, distribution: str, summary: str) -> dict[str, Any]:
    return {"name": name, "distribution": distribution, "summary": summary}


def _described(name: str, group: str, distribution: str, cls: type) -> dict[str, Any]:
    settings = {}
    for key, parameter in schema.parameters(cls).items():
        required = parameter.default is schema.REQUIRED and not parameter.derived
        default = schema.AUTO if parameter.derived else None if required else schema.plain(parameter.default)
        settings[key] = {
            "type": _type(parameter.annotation),
            "default": default,
            "required": required,
            "help": parameter.help,
        }
    return _entry(name, distribution, _first_line(cls)) | {"group": group, "settings": settings}


def _first_line(plugin: object) -> str:
    return (inspect.getdoc(plugin) or "").partition("\n")[0]


def _comment(path: Path) -> str:
    first = path.read_text(encoding="utf-8-sig").partition("\n")[0]
    return first[1:].strip() if first.startswith("#") else ""


def _type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in (LocalPath, Path):
        return "path"
    if origin is Annotated:
        return _type(arguments[0])
    if origin is Literal:
        return " | ".join(map(str, arguments))
    if origin in (Union, UnionType):
        return " | ".join(map(_type, arguments))
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(_type, arguments))}]"
    return "null" if annotation is NoneType else getattr(annotation, "__name__", "...")
