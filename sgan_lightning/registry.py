"""Finds plugins through entry points, and imports each only when it is asked for."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from sgan_lightning.errors import UserError, suggest

GROUPS = (
    "variants",
    "generators",
    "discriminators",
    "networks",
    "losses",
    "regularizers",
    "augmentations",
    "optimizers",
    "metrics",
    "callbacks",
    "loggers",
    "sources",
    "formats",
    "configs",
)


@cache
def entries(group: str) -> tuple[EntryPoint, ...]:
    return tuple(sorted(entry_points(group=f"sgan_lightning.{group}"), key=lambda entry: entry.name))


def names(group: str) -> list[str]:
    return sorted({entry.name for entry in entries(group)})


def distribution(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else "an unknown distribution"


def find(group: str, name: str) -> EntryPoint:
    found = [entry for entry in entries(group) if entry.name == name]
    if not found:
        raise UserError(f"'{name}' is not among the installed {group}. {suggest(name, names(group))}")
    if len(found) > 1:
        owners = " and ".join(sorted(distribution(entry) for entry in found))
        raise UserError(f"{owners} both register '{name}' among the {group}. Uninstall or rename one.")
    return found[0]


def load(group: str, name: str) -> Any:
    return load_entry(find(group, name))


def load_entry(entry: EntryPoint) -> Any:
    """Import a plugin. Whatever its code raises becomes a `UserError` that names it."""
    try:
        return entry.load()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(
            f"The plugin '{entry.name}' of {distribution(entry)} fails to import: {cause}"
        ) from error


def name_of(group: str, plugin: type) -> str | None:
    """Return the name under which a class is registered, or None."""
    package = plugin.__module__.partition(".")[0]
    for entry in entries(group):
        if entry.attr == plugin.__name__ and entry.module.startswith(package) and entry.load() is plugin:
            return entry.name
    return None
