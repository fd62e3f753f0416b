"""Arrays in .npy and .npz files, read a row at a time and never unpickled."""

import math
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from sgan_lightning.data import cache
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, replacing
from sgan_plugins.sources.archive import check_expansion, relative_name

SMALL_BYTES = 1 << 20  # read whole from an .npz, where a larger array is unpacked into the cache


@dataclass(frozen=True)
class Stored:
    """An array of which only the header has been read."""

    path: Path
    member: str | None  # in an .npz
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    offset: int

    @property
    def size(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def unpack(self) -> tuple[Path, cache.Lease]:
        """Copy this member of an .npz into the cache, as an .npy file."""
        entry = cache_dir("unpacked") / cache.key(cache.checksum(self.path), self.member)

        def copy() -> None:
            with self._open() as file, replacing(entry) as scratch, scratch.open("wb") as target:
                shutil.copyfileobj(file, target)

        return entry, cache.ensure(entry, self.size, copy)

    def map(self, file: Path) -> np.ndarray:
        return np.memmap(file, self.dtype, "r", self.offset, self.shape, "F" if self.fortran_order else "C")

    def load(self) -> np.ndarray:
        with self._open() as file:
            values = np.frombuffer(file.read(self.size), self.dtype, offset=self.offset)
            return values.reshape(self.shape, order="F" if self.fortran_order else "C")

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        path = zipfile.Path(self.path, self.member) if self.member else self.path
        with _explained(self.path), path.open("rb") as file:
            yield file


def arrays_in(path: Path) -> dict[str, Stored]:
    """Return a file's arrays by name. The name in an .npy file is empty."""
    with _explained(path):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return {"": _header(path, None, file, path.stat().st_size)}
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            check_expansion(path, sum(member.file_size for member in members))
            return {
                relative_name(member.filename[:-4]).replace("/", "_"): _header(
                    path, member.filename, archive.open(member), member.file_size
                )
                for member in members
            }


def _header(path: Path, member: str | None, file: Any, size: int) -> Stored:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    stored = Stored(path, member, *read(file), file.tell())
    if stored.size > size and not stored.dtype.hasobject:
        raise EOFError
    return stored


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError, SyntaxError, zlib.error):
        raise UserError(f"{path} is not a whole {path.suffix} file. Copy or download it again.") from None
