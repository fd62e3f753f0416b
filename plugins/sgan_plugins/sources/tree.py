"""What folders and archives share: which files hold images, and in what order."""

import posixpath
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

from xxhash import xxh3_128

from sgan_lightning.data import Labels, Listing, Source, Unreadable
from sgan_lightning.data.decoding import SUFFIXES, Content
from sgan_lightning.data.source import is_hidden
from sgan_plugins.sources.label_files import LABEL_FILES, tree_labels
from sgan_plugins.sources.splits import ancestors, choose_folders

MAX_FILE_BYTES = 2 << 30
TRAIN_NOTE = "Only the split 'train' is used; data.split chooses another, or all"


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
                ignored[file if file.endswith("/") else posixpath.splitext(file)[1].lower() or "other"] += 1
        folders = set(map(_folder, names))
        chosen, split = choose_folders(folders, self.settings)
        if split:
            count, names = len(names), [name for name in names if _folder(name) in chosen]
            ignored[f"outside {split}/"] = count - len(names)
            unread = set().union(*map(ancestors, folders - chosen)).difference(*map(ancestors, chosen))
            label_files = [file for file in label_files if f"{_folder(file)}/" not in unread]
        notes = [TRAIN_NOTE] if split and not self.settings.split else []
        # macOS decomposes accents, which would reorder a copied folder.
        names.sort(key=lambda name: unicodedata.normalize("NFC", name))
        return Listing(names, stamp.hexdigest(), dict(ignored.most_common()), notes, label_files)

    def labels(self, listing: Listing) -> Labels:
        return tree_labels(self, listing)


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"more than the limit of {MAX_FILE_BYTES >> 30} GiB")


def _folder(name: str) -> str:
    return name.rpartition("/")[0]
