"""Pickles and `torch.save` files, read as data. Nothing that a file names is imported or called.

A format plugin starts from `read_pickle`, and finds the networks in the result with `PickledModule`:

    content = read_pickle(path)
    if not isinstance(content, dict) or not (network := PickledModule.of(content.get("G_ema"))):
        return None
    weights = network.state_dict()
"""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

import torch
from torch import Tensor

from sgan_lightning.models.limits import (
    MAX_NAME,
    MAX_TENSORS,
    check_archive,
    check_file_size,
    damage_reported,
)
from sgan_lightning.models.pickles.machine import BUILDERS, Global, Instance, unpickle

__all__ = ["Global", "Instance", "PickledModule", "parsing_once", "read_pickle"]

_parsed: ContextVar[dict[Path, Any]] = ContextVar("parsed")
STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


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
    """Tell whether the file starts as safetensors files do, with the length of a JSON object."""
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
                return _read_zip(archive, names[0].removesuffix("/data.pkl"))
        # A safetensors file starts with a length, which can look like the start of a pickle.
        if not re.match(rb"\x80[\x02-\x05]", start) or is_safetensors(path):
            return None
        content = unpickle(file, builders={**BUILDERS, "torch.storage._load_from_bytes": _read_storage})
        is_stream = isinstance(content, int) and content == STREAM_MAGIC
        return _read_stream(file, path.stat().st_size) if is_stream else content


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
            if parts > MAX_TENSORS or len(prefix) > MAX_NAME:  # as in a module that contains itself
                raise ValueError("a network in it has absurdly many layers")
            yield prefix, module
            pending += reversed([(prefix + name + ".", child) for name, child in module.children.items()])

    def state_dict(self) -> dict[str, Tensor]:
        """Return the parameters and buffers by their dotted names."""
        return {prefix + name: value for prefix, part in self.walk() for name, value in part.tensors.items()}


class _Storages:
    """Flat CPU tensors that a pickle refers to by key, made empty and filled once it has been read."""

    def __init__(self, available: int) -> None:
        self.available = available  # bytes
        self.by_key: dict[str, Tensor] = {}

    def declare(self, reference: tuple[Any, ...]) -> Any:
        if reference[0] == "module":  # the source of a class
            return reference[1]
        _, kind, key, _, count = reference[:5]
        if not isinstance(key, str) or kind.name not in _DTYPES:
            raise ValueError("it stores a tensor of an unknown type")
        if key not in self.by_key:
            dtype = _DTYPES[kind.name]
            self.available -= int(count) * dtype.itemsize
            if self.available < 0:
                raise ValueError("its tensors claim more bytes than it holds")
            self.by_key[key] = torch.empty(count, dtype=dtype)
        return self.by_key[key]

    def fill(self, key: str, file: Any) -> None:
        memory = self.by_key[key].view(torch.uint8).numpy()
        if file.readinto(memory) != len(memory):
            raise ValueError("a tensor ends early")


def _read_zip(archive: zipfile.ZipFile, folder: str) -> Any:
    """Read what `torch.save` has written since PyTorch 1.6. Before that, it wrote a stream of pickles."""
    storages = _Storages(sum(member.file_size for member in archive.infolist()))
    content = unpickle(io.BytesIO(archive.read(f"{folder}/data.pkl")), storages.declare)
    for key in storages.by_key:
        with archive.open(f"{folder}/data/{key}") as member:
            storages.fill(key, member)
    return content


def _read_stream(file: IO[bytes], size: int) -> Any:
    """Read what follows the magic number: a version, the writer's system, the content and its storages."""
    storages = _Storages(size)
    _, _, content, keys = unpickle(file), unpickle(file), unpickle(file, storages.declare), unpickle(file)
    if not all(isinstance(key, str) for key in keys) or sorted(keys) != sorted(storages.by_key):
        raise ValueError("some of its tensors are missing")
    for key in keys:
        file.read(8)  # its length again
        storages.fill(key, file)
    return content


def _read_storage(data: bytes) -> Tensor:
    """Read a storage inside a plain pickle, which PyTorch nests as a whole stream."""
    file = io.BytesIO(data)
    if unpickle(file) != STREAM_MAGIC or not isinstance(storage := _read_stream(file, len(data)), Tensor):
        raise ValueError("it holds something else where a tensor's values belong")
    return storage
