"""Pickles and `torch.save` files, read as data. Nothing that a file names is imported or called.

A format plugin starts from `read_pickle`, and finds the networks in the result with `PickledModule`:

    content = read_pickle(path)
    if not isinstance(content, dict) or not (network := PickledModule.of(content.get("G_ema"))):
        return None
    weights = network.state_dict()
"""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from sgan_lightning.models.limits import MAX_TENSORS, check_archive, check_file_size, damage_reported
from sgan_lightning.models.pickles.machine import BUILDERS, Global, Instance, unpickle
from sgan_lightning.models.pickles.torch_files import STREAM_MAGIC, read_storage, read_stream, read_zip

__all__ = ["Global", "Instance", "PickledModule", "parsing_once", "read_pickle"]

MAX_NAME = 500  # characters of a dotted name; this also ends the walk of a module that contains itself
_parsed: ContextVar[dict[Path, Any]] = ContextVar("parsed")


@contextmanager
def parsing_once() -> Iterator[None]:
    """Within this block the formats that are asked about a file share one reading of it."""
    token = _parsed.set({})
    try:
        yield
    finally:
        _parsed.reset(token)


def read_pickle(path: Path) -> Any:
    """Return the content of a pickle or a `torch.save` file, or None if it is neither. Do not alter it.

    Tensors and NumPy arrays come back as CPU tensors and NumPy scalars as numbers. Any other object
    is an `Instance`, and any other name a `Global`. A damaged file raises `UserError`.
    """
    parsed = _parsed.get({})
    if path not in parsed:
        check_file_size(path)
        with damage_reported(path):
            parsed[path] = _parse(path)
    return parsed[path]


def is_safetensors(path: Path) -> bool:
    """Whether the file starts as safetensors files do, with the length of a JSON object."""
    with path.open("rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def _parse(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(4)
        file.seek(0)
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(file) as archive:
                names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
                if not names:
                    return None
                check_archive(archive, path)
                return read_zip(archive, names[0].removesuffix("/data.pkl"))
        # A safetensors file starts with a length, which can look like the start of a pickle.
        if not re.match(rb"\x80[\x02-\x05]", start) or is_safetensors(path):
            return None
        content = unpickle(file, builders={**BUILDERS, "torch.storage._load_from_bytes": read_storage})
        is_stream = isinstance(content, int) and content == STREAM_MAGIC
        return read_stream(file, path.stat().st_size) if is_stream else content


@dataclass(frozen=True)
class PickledModule:
    """A pickled `nn.Module`. `module["b4.conv1.weight"]` gives a submodule, a tensor or an attribute."""

    kind: str  # the name of its class, with the module's if the file gives that
    attributes: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, value: Any) -> Self | None:
        """Return the value as a module, or None if it is not one."""
        if isinstance(value, Instance) and isinstance(value.state, dict) and "_modules" in value.state:
            return cls(value.name, value.state)
        return None

    @property
    def children(self) -> dict[str, Self]:
        modules = {name: self.of(value) for name, value in self.attributes["_modules"].items()}
        return {name: module for name, module in modules.items() if module is not None}

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Return the module's own parameters and buffers."""
        members = self.attributes["_parameters"] | self.attributes["_buffers"]
        return {name: value for name, value in members.items() if isinstance(value, Tensor)}

    def __getitem__(self, name: str) -> Any:
        first, _, rest = name.partition(".")
        members: dict[str, Any] = self.attributes | self.tensors | self.children
        if first not in (self.children if rest else members):
            raise KeyError(name)
        return members[first][rest] if rest else members[first]

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def walk(self) -> Iterator[tuple[str, Self]]:
        """Yield this module and those within it, each with the prefix of its names: "", "b4." and so on."""
        pending, parts = [("", self)], 0
        while pending:
            prefix, module = pending.pop()
            parts += sum(len(module.attributes[table]) for table in ("_modules", "_parameters", "_buffers"))
            if parts > MAX_TENSORS or len(prefix) > MAX_NAME:
                raise ValueError("a network in it has absurdly many layers")
            yield prefix, module
            pending += reversed([(prefix + name + ".", child) for name, child in module.children.items()])

    def state_dict(self) -> dict[str, Tensor]:
        """Return the parameters and buffers by their dotted names."""
        return {prefix + name: value for prefix, part in self.walk() for name, value in part.tensors.items()}
