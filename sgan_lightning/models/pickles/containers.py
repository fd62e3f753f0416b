"""From a path to the content of the pickle that is in it."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from sgan_lightning.models.limits import check_archive, check_file_size, damage_reported
from sgan_lightning.models.pickles.machine import unpickle
from sgan_lightning.models.pickles.stand_ins import BUILDERS
from sgan_lightning.models.pickles.torch_files import STREAM_MAGIC, read_storage, read_stream, read_zip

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
    """The content of a pickle or a `torch.save` file, or None if it is neither. Do not alter it.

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
    """It starts with the length of a JSON object."""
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
