"""Finds the settings that are typed as paths, and makes them absolute, shareable or hashed."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, TypeAlias

from sgan_lightning.config import schema
from sgan_lightning.data.cache import file_stamp
from sgan_lightning.files import user_path
from sgan_lightning.interfaces.settings import PathText

Change: TypeAlias = Callable[[PurePath | str], Any]


def map_paths(cls: type, settings: Mapping[str, Any], change: Change) -> dict[str, Any]:
    """Return a class's plain settings, with `change` applied to each path."""
    changed = dict(settings)
    for name, parameter in schema.parameters(cls).items():
        value = settings.get(name)
        if type(value) in (str, dict, list) and not parameter.is_auto(value):
            changed[name] = schema.plain(parameter.parse(value, PathText), change)
    return changed


def is_local(path: PurePath | str) -> bool:
    """Return whether a path names something on disk, as opposed to an address or the built-in `sample`."""
    return isinstance(path, PurePath) or (path != "sample" and os.path.exists(user_path(path)))  # noqa: PTH110


def absolute(path: PurePath | str) -> str:
    return str(user_path(path).resolve() if is_local(path) else path)


def shareable(cls: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Cut each local path in the settings to its last name, even one that is typed as plain text."""
    return public_record(map_paths(cls, settings, absolute))


def public_name(text: str) -> str:
    """Return an absolute path's last name, or an address without its password and query."""
    if address := re.fullmatch(r"(https?://)(?:[^/]*@)?([^?#]*).*", text, re.IGNORECASE):
        text = address[1] + address[2]
    for path in (PurePosixPath(text), PureWindowsPath(text)):
        if path.is_absolute() or path.parts[:1] == ("~",):
            text = path.name
    return text.encode(errors="replace").decode()  # a name that is not UTF-8 would break JSON readers


def public_record(node: Any) -> Any:
    """Apply `public_name` to every text in nested dicts and lists."""
    if isinstance(node, dict):
        return {key: public_record(value) for key, value in node.items()}
    if isinstance(node, list):
        return [public_record(value) for value in node]
    return public_name(node) if isinstance(node, str) else node


def digest(path: PurePath | str) -> str | None:
    """Hash a file's or a folder's content. An address stays as it is, and a file that is gone gives None."""
    if not is_local(path):
        return None if Path(path).is_absolute() else str(path)
    root = user_path(path).resolve()
    if root.is_file():
        return _sha256(root, file_stamp(root))
    if not root.is_dir():
        return None
    files = sorted(file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file())
    listing = [(name, _sha256(root / name, file_stamp(root / name))) for name in files]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


@cache
def _sha256(path: Path, stamp: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
