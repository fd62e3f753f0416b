"""Lists the images of a folder or an archive, in the order in which training numbers them."""

import errno
import os
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from posixpath import dirname, splitext
from stat import S_ISREG
from typing import Any, ClassVar

from xxhash import xxh3_128

from sgan_lightning.data import DataSettings, Labels, Listing, Source, Unreadable, cache
from sgan_lightning.data.decoding import SUFFIXES, Content
from sgan_lightning.data.source import is_hidden
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir
from sgan_plugins.sources.label_files import LABEL_FILES, tree_labels
from sgan_plugins.sources.splits import ancestors, choose_folders

MAX_FILE_BYTES = 2 << 30
TRAIN_NOTE = "Only the split 'train' is used; data.split chooses another, or all"
TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARCHIVES = (".zip", *TARS)
KINDS = {
    "images": SUFFIXES,
    "archives": ARCHIVES,
    "videos": (
        *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".m2ts"),
        *(".wmv", ".flv", ".ogv"),
    ),
    "arrays": (".npy", ".npz"),
    "tables": (".parquet",),
}
MOST_PREVIEWS = 100  # with more images than this, a folder is one of images whatever else it holds


class Tree(Source):
    """Files in nested folders, named by their relative path with forward slashes."""

    options: ClassVar[tuple[str, ...]] = ("split",)

    @abstractmethod
    def entries(self) -> Iterator[tuple[str, str]]:
        """Yield each file's name and stamp, in a repeatable order. A folder left unread ends with a slash."""

    @abstractmethod
    def read_file(self, name: str) -> bytes: ...

    def read(self, name: str) -> Content:
        return self.read_file(name)

    def images_in(self, file: str) -> list[str]:
        return [file] if file.lower().endswith(SUFFIXES) else []

    def paths_of(self, name: str) -> list[str]:
        """Return the paths by which a metadata file may name an image. The last has its class folder."""
        return [name]

    def scan(self) -> Listing:
        names, label_files, ignored, stamp = [], [], Counter[str](), xxh3_128()
        for file, version in self.entries():
            if is_hidden(file):
                ignored["hidden"] += 1
            elif file.rpartition("/")[2].lower() in LABEL_FILES:
                label_files.append(file)
            elif inside := self.images_in(file):
                names += inside
                stamp.update(ascii((file, version)).encode())
            else:
                ignored[file if file.endswith("/") else splitext(file)[1].lower() or "other"] += 1
        folders = set(map(dirname, names))
        chosen, split = choose_folders(folders, self.settings)
        if split:
            count, names = len(names), [name for name in names if dirname(name) in chosen]
            ignored[f"outside {split}/"] = count - len(names)
            unread = set().union(*map(ancestors, folders - chosen)).difference(*map(ancestors, chosen))
            label_files = [file for file in label_files if f"{dirname(file)}/" not in unread]
        notes = [TRAIN_NOTE] if split and not self.settings.split else []
        # macOS decomposes accents, which would reorder a copied folder.
        names.sort(key=lambda name: unicodedata.normalize("NFC", name))
        return Listing(names, stamp.hexdigest(), dict(ignored.most_common()), notes, label_files)

    def labels(self, listing: Listing) -> Labels:
        return tree_labels(self, listing)


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"more than the limit of {MAX_FILE_BYTES >> 30} GiB")


class Folder(Tree):
    """A folder of images. Its subclasses also take one file, which is then the only entry."""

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
        others = [kind for kind in list(KINDS)[1:] if listing.ignored.keys() & set(KINDS[kind])]
        notes = [f"The folder's {kind} are left out; data.kind={kind} reads them instead" for kind in others]
        return listing if self.settings.kind else replace(listing, notes=[*listing.notes, *notes])

    def read_file(self, name: str) -> bytes:
        return read_file(f"{self.root}/{name}")

    def identity(self, listing: Listing, names: list[str]) -> str:
        """Hash the files' content, so that a copy, a chmod or a hard link does not mean preparing again."""

        def read_all() -> str:
            digest = xxh3_128()
            for file in dict.fromkeys(self.paths_of(name)[-1] for name in names):
                digest.update(self._checksum(file).encode())
            return digest.hexdigest()

        return cache.memoized(cache.key("content", str(self.location), listing.stamp, names), read_all)

    def _checksum(self, file: str) -> str:
        if (self.sequential or not file.lower().endswith(SUFFIXES)) and (self.root / file).is_file():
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
    """Yield the name and stamp of each file in a folder, or of one file."""
    files = _walk(path, "", {cache_dir("").resolve()}) if path.is_dir() else [(path.name, str(path))]
    return ((name, cache.file_stamp(file)) for name, file in sorted(files))


def kind_of(location: Any, settings: DataSettings) -> str | None:
    """Return which of `KINDS` a file or folder gives. Raise `UserError` if a folder could mean two."""
    if not isinstance(location, Path):
        return None
    if not location.is_dir():
        return _kind(location.name)
    if settings.kind:
        return settings.kind
    counts = Counter[str]()
    for name, _ in _walk(location, "", {cache_dir("").resolve()}):
        if (kind := _kind(name)) and not is_hidden(name) and not name.lower().endswith("metadata.parquet"):
            counts[kind] += 1
        if counts["images"] > MOST_PREVIEWS:
            return "videos" if settings.fps else "images"
    if settings.version < 3:
        kind = _commonest(location, counts, settings.version)
    elif counts["images"] > counts["archives"] + counts["videos"] + counts["tables"]:
        kind = "images"  # arrays beside images are their latents or masks
    elif len(counts) > 1 and not (settings.fps and counts["videos"]):
        found = " and ".join(f"{kind} ({count:,})" for kind, count in counts.items())
        choices = " or ".join(f"data.kind={kind}" for kind in counts)
        raise UserError(f"{location} holds {found}. Choose which to read, with {choices}.")
    else:
        kind = "videos" if counts["videos"] else next(iter(counts), "images")
    return "videos" if kind == "images" and settings.fps else kind


def _kind(name: str) -> str | None:
    return next((kind for kind, suffixes in KINDS.items() if name.lower().endswith(suffixes)), None)


def _commonest(folder: Path, counts: Counter[str], version: int) -> str:
    """Choose the kind as reader versions 1 and 2 do, for the runs that began with them."""
    kind = max(("images", "archives", "videos", "arrays"), key=lambda kind: counts[kind])
    if counts["images"]:
        return "images" if version == 1 or kind == "arrays" else kind
    return "tables" if counts["tables"] and [*folder.glob("*.parquet"), *folder.glob("*/*.parquet")] else kind


def _walk(folder: Path, prefix: str, barred: set[Path]) -> Iterator[tuple[str, str]]:
    """Yield each name and path, in any order. Links are followed, except back to a folder above."""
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
    """Return True for a folder that is closed to this user, or a run's, with its generated samples."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return True
    return (folder / "config.yaml").is_file() and (folder / "samples").is_dir()
