"""The two layouts of `torch.save`: a zip since PyTorch 1.6, and before that a stream of pickles."""

import io
import zipfile
from typing import IO, Any

import torch
from torch import Tensor

from sgan_lightning.models.pickles.machine import unpickle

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


def read_zip(archive: zipfile.ZipFile, folder: str) -> Any:
    storages = _Storages(sum(member.file_size for member in archive.infolist()))
    content = unpickle(io.BytesIO(archive.read(f"{folder}/data.pkl")), storages.declare)
    for key in storages.by_key:
        with archive.open(f"{folder}/data/{key}") as member:
            storages.fill(key, member)
    return content


def read_stream(file: IO[bytes], size: int) -> Any:
    """Read what follows the magic number: a version, the writer's system, the content and its storages."""
    storages = _Storages(size)
    _, _, content, keys = unpickle(file), unpickle(file), unpickle(file, storages.declare), unpickle(file)
    if not all(isinstance(key, str) for key in keys) or sorted(keys) != sorted(storages.by_key):
        raise ValueError("some of its tensors are missing")
    for key in keys:
        file.read(8)  # its length again
        storages.fill(key, file)
    return content


def read_storage(data: bytes) -> Tensor:
    """Read a storage inside a plain pickle, which PyTorch nests as a whole stream."""
    file = io.BytesIO(data)
    if unpickle(file) != STREAM_MAGIC or not isinstance(storage := read_stream(file, len(data)), Tensor):
        raise ValueError("it holds something else where a tensor's values belong")
    return storage
