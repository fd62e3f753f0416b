"""A folder of images, and telling a folder of videos, archives or arrays from one."""

import errno
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from stat import S_ISREG
from typing import Any

from xxhash import xxh3_128

from sgan_lightning.data import DataSettings, Listing, Unreadable, cache
from sgan_lightning.data.decoding import SUFFIXES
from sgan_lightning.data.source import is_hidden
from sgan_lightning.files import cache_dir
from sgan_plugins.sources.tree import Tree, check_size

TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARCHIVES = (".zip", *TARS)
VIDEOS = (
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".mpg",
    ".mpeg",
    ".mts",
    ".m2ts",
    ".wmv",
    ".flv",
    ".ogv",
)
ARRAYS = (".npy", ".npz")
TABLES = (".parquet",)
MOST_STRAY_IMAGES = 100


class Folder(Tree):
    """Its subclasses also take one file, which is then the only entry."""

    priority = -3

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return isinstance(location, Path) and location.is_dir()

    def __init__(self, location: Path, settings: DataSettings) -> None:
        super().__init__(location, settings)
        self.root = location if location.is_dir() else location.parent

    def entries(self) -> Iterator[tuple[str, str]]:
        return files_of(self.location)

    def scan(self) -> Listing:
        listing = super().scan()
        if any(suffix in listing.ignored for suffix in VIDEOS):
            return replace(listing, notes=[*listing.notes, "Videos among images are read if data.fps is set"])
        return listing

    def read_file(self, name: str) -> bytes:
        return read_file(f"{self.root}/{name}")

    def identity(self, listing: Listing, names: list[str]) -> str:
        """The files' content, so that a copy, a chmod or a hard link does not mean preparing again."""

        def read_all() -> str:
            digest = xxh3_128()
            for file in dict.fromkeys(self.paths_of(name)[-1] for name in names):
                digest.update(self._checksum(file).encode())
            return digest.hexdigest()

        return cache.memoized(cache.key("content", str(self.location), listing.stamp, names), read_all)

    def _checksum(self, file: str) -> str:
        if not file.lower().endswith(SUFFIXES):
            return cache.checksum(self.root / file)
        try:
            return xxh3_128(self.read_file(file)).hexdigest()
        except Unreadable:
            return "unreadable"


def read_file(path: str | Path) -> bytes:
    """Read a file without pathlib, which costs as much as decoding a small image."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not S_ISREG(status.st_mode):
            raise Unreadable("not a file")
        check_size(status.st_size)
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except PermissionError:
        raise Unreadable("no permission to read it") from None
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        raise Unreadable("missing, or a link to nothing") from None


def files_of(path: Path) -> Iterator[tuple[str, str]]:
    """The name and stamp of each file in a folder, or of one file."""
    files = _walk(path, "", {cache_dir("").resolve()}) if path.is_dir() else [(path.name, str(path))]
    return ((name, cache.file_stamp(file)) for name, file in sorted(files))


def is_set_of(kind: tuple[str, ...], location: Any, settings: DataSettings) -> bool:
    """Whether this is a file of that kind, or a folder in which such files are the commonest."""
    if not isinstance(location, Path):
        return False
    if not location.is_dir():
        return location.name.lower().endswith(kind)
    # Arrays beside images are their latents or masks. Version 1 read any folder's images.
    most_images = 0 if kind == ARRAYS or settings.reader_version == 1 else MOST_STRAY_IMAGES
    counts = Counter(dict.fromkeys((SUFFIXES, ARCHIVES, VIDEOS, ARRAYS), 0))
    for name, _ in _walk(location, "", {cache_dir("").resolve()}):
        if not is_hidden(name):
            counts.update([suffixes for suffixes in counts if name.lower().endswith(suffixes)])
        if counts[SUFFIXES] > most_images:
            return False
    return counts.most_common(1)[0][0] == kind


def _walk(folder: Path, prefix: str, barred: set[Path]) -> Iterator[tuple[str, str]]:
    """Each name and path, lazily and in any order. Links are followed, except back to a folder above."""
    barred = barred | {folder.resolve()}
    with os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name
            if not entry.is_dir():
                yield name, entry.path
            elif is_hidden(f"{name}/") or (inner := Path(entry).resolve()) in barred or _is_off_limits(inner):
                yield f"{name}/", ""
            else:
                yield from _walk(inner, f"{name}/", barred)


def _is_off_limits(folder: Path) -> bool:
    """Closed to this user, or a run kept among the images, which must not train on its own samples."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return True
    return (folder / "config.yaml").is_file() and (folder / "samples").is_dir()
