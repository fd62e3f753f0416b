"""Reading a tar file's members in any order."""

import lzma
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

from sgan_lightning.data import cache
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, replacing
from sgan_plugins.sources.archive import check_expansion, relative_name
from sgan_plugins.sources.tree import check_size


class TarReader:
    """A tar has no index, so one is made once. A compressed one is first unpacked into the cache."""

    def __init__(self, path: Path) -> None:
        self.path, self.checksum = path, cache.checksum(path)
        with _explained(path), tarfile.open(path) as tar:
            if not isinstance(tar.fileobj, BufferedReader):
                self.path = cache_dir("unpacked") / self.checksum
                self.lease = cache.ensure(
                    self.path, path.stat().st_size, lambda: _unpack(tar.fileobj, path, self.path)
                )
            self.members: dict[str, list[int]] = cache.memoized(
                cache.key("tar", self.checksum), lambda: _index(self.path, path)
            )

    def __contains__(self, name: str) -> bool:
        return name in self.members

    def entries(self) -> Iterator[tuple[str, str]]:
        return ((name, self.checksum) for name in self.members)

    def read(self, name: str) -> bytes:
        offset, size = self.members[name]
        check_size(size)
        with self.path.open("rb", buffering=0) as file:
            file.seek(offset)
            return file.read(size)


def _unpack(stream: Any, original: Path, target: Path) -> None:
    stream.seek(0)
    with replacing(target) as scratch, scratch.open("wb") as file:
        while block := _read_block(stream):
            file.write(block)
            check_expansion(original, file.tell())


def _read_block(stream: Any) -> bytes:
    try:
        return stream.read(1 << 20)
    except OSError as error:  # gzip and bz2 report damage so
        raise tarfile.ReadError(error) from None


def _index(path: Path, original: Path) -> dict[str, list[int]]:
    """Each file's offset and size."""
    members: dict[str, list[int]] = {}
    with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # it would keep a kilobyte for each
            name, extent = relative_name(member.name), [member.offset_data, member.size]
            if member.islnk() and (target := relative_name(member.linkname)) in members:
                extent = members[target]
            elif not member.isfile() or member.issparse():
                continue
            if members.setdefault(name, extent) != extent:
                raise UserError(f"{original} holds two files named {name}. Unpack it and give the folder.")
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops at damage in silence
            raise tarfile.ReadError
    return members


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        raise UserError(f"{path} is not a whole tar file. Copy or download it again.") from None
