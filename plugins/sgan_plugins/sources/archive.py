"""Reads the members of zip and tar files, in any order."""

import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from io import BufferedReader
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from sgan_lightning.data import DataSettings, Unreadable, cache
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, replacing
from sgan_plugins.sources.folder import Tree, check_size

MAX_EXPANSION = 250
HARMLESS_BYTES = 256 << 20  # a few blank images may compress as well as they like


class Zip(Tree):
    """A zip of images, read in place."""

    priority = -1

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return isinstance(location, Path) and location.is_file() and location.suffix.lower() == ".zip"

    def __init__(self, path: Path, settings: DataSettings) -> None:
        super().__init__(path, settings)
        self.path, self.stamp = path, cache.file_stamp(path)

    def __contains__(self, name: str) -> bool:
        return name in _open(self.path, self.stamp, os.getpid())[1]

    def entries(self) -> Iterator[tuple[str, str]]:
        _, members = _open(self.path, self.stamp, os.getpid())
        return ((name, f"{member.file_size} {member.CRC}") for name, member in members.items())

    def read_file(self, name: str) -> bytes:
        archive, members = _open(self.path, self.stamp, os.getpid())
        if not (member := members.get(name)):
            raise Unreadable(f"it is not in {self.path.name}")
        check_size(member.file_size)
        try:
            with archive.open(member) as file:
                return file.read(member.file_size)  # with no size, it would inflate past the stated one
        except (BadZipFile, EOFError, zlib.error, lzma.LZMAError) as error:
            raise Unreadable(f"damaged in the zip: {error}") from None
        except RuntimeError as error:  # a password, or a method such as Deflate64
            problem = "It has a password" if member.flag_bits & 1 else error
            raise UserError(f"Cannot read {self.path}. {problem}. Unpack it and give the folder.") from None


class TarReader:
    """A tar has no index, so one is made once. A compressed one is first unpacked into the cache."""

    def __init__(self, path: Path) -> None:
        self.path, self.checksum = path, cache.checksum(path)
        try:
            with tarfile.open(path) as tar:
                if not isinstance(stream := tar.fileobj, BufferedReader):
                    self.path = cache_dir("unpacked") / self.checksum
                    unpack = partial(_unpack, stream, path, self.path)
                    self.lease = cache.ensure(self.path, path.stat().st_size, unpack)
            self.members = cache.memoized(cache.key("tar", self.checksum), partial(_index, self.path, path))
        except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # the disk's fault; gzip and bz2 report damage without a number
                raise
            raise UserError(f"{path} is not a whole tar file. Copy or download it again.") from None

    def __contains__(self, name: str) -> bool:
        return name in self.members

    def entries(self) -> Iterator[tuple[str, str]]:
        return ((name, self.checksum) for name in self.members)

    def read_file(self, name: str) -> bytes:
        offset, size = self.members[name]
        check_size(size)
        with self.path.open("rb", buffering=0) as file:
            file.seek(offset)
            return file.read(size)


def check_expansion(path: Path, expanded: int) -> None:
    if expanded > max(MAX_EXPANSION * path.stat().st_size, HARMLESS_BYTES):
        raise UserError(
            f"{path} expands past the limit of {MAX_EXPANSION} times its size. "
            "If you trust it, unpack it and give the folder."
        )


def relative_name(name: str) -> str:
    """Return a path that stays inside any folder that it is written to."""
    return "/".join(part for part in re.split(r"^[A-Za-z]:|[/\\]", name) if part not in ("", ".", ".."))


@lru_cache(maxsize=64)
def _open(path: Path, stamp: str, process: int) -> tuple[ZipFile, dict[str, ZipInfo]]:
    """Open the zip once in each process, since forked ones would share a file position."""
    try:
        archive = ZipFile(path)
    except (BadZipFile, UnicodeDecodeError):
        raise UserError(f"{path} is not a whole zip. Copy or download it again.") from None
    check_expansion(path, sum(member.file_size for member in archive.infolist()))
    members: dict[str, ZipInfo] = {}
    for member in archive.infolist():
        if member.filename.endswith(("/", "\\")):
            continue
        first = members.setdefault(name := _name(member), member)
        if first.CRC != member.CRC:
            raise UserError(f"{path} holds two different files named {name}. Unpack it and give the folder.")
    return archive, members


def _name(member: ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & 0x800:  # macOS writes UTF-8 without setting the flag that says so
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return relative_name(name)


def _unpack(stream: Any, original: Path, target: Path) -> None:
    stream.seek(0)
    with replacing(target) as scratch, scratch.open("wb") as file:
        while block := stream.read(1 << 20):
            file.write(block)
            check_expansion(original, file.tell())


def _index(path: Path, original: Path) -> dict[str, list[int]]:
    """Return each file's offset and size."""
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
