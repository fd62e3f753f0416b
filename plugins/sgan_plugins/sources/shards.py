"""Reads a tar file, or a folder of tars or zips such as WebDataset's shards."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sgan_lightning.data import DataSettings, Labels, Listing, Unreadable, cache
from sgan_lightning.data.decoding import SUFFIXES
from sgan_lightning.data.labels import LABEL_COLUMNS, NoLabels, find_column
from sgan_lightning.data.source import is_hidden
from sgan_lightning.errors import UserError
from sgan_plugins.sources.archive import TarReader, Zip
from sgan_plugins.sources.folder import ARCHIVES, TARS, Tree, files_of, kind_of, read_file

SHARD = re.compile(rf"(.*?)({'|'.join(map(re.escape, ARCHIVES))})/(.*)", re.IGNORECASE | re.DOTALL)


class Shards(Tree):
    """A tar, or a folder of tars or zips such as WebDataset's. An image is named SHARD/MEMBER."""

    priority = -2

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        if isinstance(location, Path) and location.is_file():
            return location.name.lower().endswith(TARS)
        return kind_of(location, settings) == "archives"

    def __init__(self, location: Path, settings: DataSettings) -> None:
        super().__init__(location, settings)
        self.reads_loose_images = False  # in a folder of shards they are previews
        self._readers: dict[str, Zip | TarReader] = {}

    @classmethod
    def of_files(cls, location: Path, settings: DataSettings, files: dict[str, Path]) -> Self:
        """Read these files, which are given by name, in place of those at `location`."""
        shards = cls(location, settings)
        shards.files, shards.reads_loose_images = files, True
        return shards

    @cached_property
    def files(self) -> dict[str, Path]:
        root = self.location if self.location.is_dir() else self.location.parent
        return {name: root / name for name, _ in files_of(self.location)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}}

    def entries(self) -> Iterator[tuple[str, str]]:
        for name, path in self.files.items():
            if name.lower().endswith(ARCHIVES) and not is_hidden(name):
                yield from ((f"{name}/{member}", stamp) for member, stamp in self._reader(name).entries())
            else:
                yield name, cache.checksum(path) if self.images_in(name) else ""

    def images_in(self, file: str) -> list[str]:
        return super().images_in(file) if self.reads_loose_images or file not in self.files else []

    def read_file(self, name: str) -> bytes:
        if name in self.files or not (parts := SHARD.fullmatch(name)):
            return read_file(self.files[name])
        return self._reader(parts[1] + parts[2]).read_file(parts[3])

    def paths_of(self, name: str) -> list[str]:
        """A metadata file beside the shards names images as they would be once unpacked."""
        if not (parts := SHARD.fullmatch(name)):
            return [name]
        return [name, f"{parts[1]}/{parts[3]}", "".join(parts[1].rpartition("/")[:2]) + parts[3]]

    def scan(self) -> Listing:
        """List one image for each sample, which may have parts such as KEY.jpg and KEY.mask.png."""
        listing, wanted = super().scan(), self.settings.image_column
        ignored = {kind: count for kind, count in listing.ignored.items() if kind != ".cls"}
        columns = Counter(_key_and_column(name)[1] for name in listing.names)
        if wanted in columns:
            names = [name for name in listing.names if _key_and_column(name)[1] == wanted]
            others = {f".{column}": count for column, count in columns.items() if column != wanted}
            return replace(listing, names=names, ignored=ignored | others)
        samples = len({_key_and_column(name)[0] for name in listing.names})
        if len(columns) > 1 and min(columns.values()) == samples > 1:
            raise UserError(
                f"Each sample in {self.settings.source} has several images. "
                f"Set data.image_column to one of: {', '.join(columns)}."
            )
        return replace(listing, ignored=ignored)

    def labels(self, listing: Listing) -> Labels:
        """Take each sample's KEY.cls, or a field of its KEY.json, and otherwise the class folders."""
        wanted = self.settings.label_column
        for column in () if listing.label_files else (wanted or "cls", "json"):
            values = [self._label(f"{_key_and_column(name)[0]}.{column}") for name in listing.names]
            if any(value is not None for value in values):
                return Labels.from_numbers(f"the samples' .{column} files", values)
        try:
            return super().labels(listing)
        except NoLabels as lack:
            raise NoLabels(f"{lack}, nor .cls files or a label in .json files") from None

    def _label(self, file: str) -> Any:
        parts = SHARD.fullmatch(file)
        if not parts or file.endswith(SUFFIXES) or parts[3] not in self._reader(parts[1] + parts[2]):
            return None
        try:
            content = self.read_file(file)
            if not file.endswith(".json"):
                text = content.decode().strip()
                return int(text) if text.isdecimal() else None if text == "-1" else text
            fields = json.loads(content)
        except (Unreadable, ValueError, RecursionError) as error:
            raise UserError(f"Cannot read {file}: {error}.") from None
        names = list(fields) if isinstance(fields, dict) else []
        column = find_column(names, self.settings.label_column, ("cls", *LABEL_COLUMNS))
        return fields[column] if column else None

    def _reader(self, shard: str) -> Zip | TarReader:
        if shard not in self._readers:
            path, is_zip = self.files[shard], shard.lower().endswith(".zip")
            self._readers[shard] = Zip(path, self.settings) if is_zip else TarReader(path)
        return self._readers[shard]


def _key_and_column(name: str) -> tuple[str, str]:
    """Split a name as WebDataset does, at the first dot after the last slash."""
    dot = name.index(".", name.rfind("/") + 1)
    return name[:dot], name[dot + 1 :]
