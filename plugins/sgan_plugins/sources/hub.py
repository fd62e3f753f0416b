"""A data set on the Hugging Face Hub, of which only the split in use is downloaded."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from sgan_lightning.console import progress
from sgan_lightning.data import DataSettings, Labels, Listing, Source, cache
from sgan_lightning.data.decoding import Content
from sgan_lightning.files import cache_dir, write_text
from sgan_plugins.sources.folder import ARCHIVES, ARRAYS, TABLES, VIDEOS
from sgan_plugins.sources.shards import Shards
from sgan_plugins.sources.table import Table, choose_splits, download, loading


class Hub(Source):
    """Zipped images are read as local zips are, since `datasets` fails on their class folders."""

    priority = -1
    options = ("split", "subset", "revision")

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        """A mistyped local path is not sent to the Hub, if its folder or its suffix gives it away."""
        if not isinstance(location, str) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", location):
            return False
        is_file = location.lower().endswith((*ARCHIVES, *ARRAYS, *TABLES, *VIDEOS))
        return not is_file and not Path(location).parent.is_dir()

    def __init__(self, location: str, settings: DataSettings) -> None:
        super().__init__(location, settings)
        self.others: list[str] = []
        with loading(f"'{location}', which is not a local path, from the Hugging Face Hub") as datasets:
            if settings.reader_version == 1:
                self.inner = self._all_splits(datasets)
            else:
                # `datasets` does not tell a part from the whole, so each split has a cache of its own.
                name = cache.key(location, settings.subset, settings.revision, settings.split)
                with cache.making(entry := cache_dir("datasets") / name):
                    self.inner = self._one_split(datasets, entry)

    def scan(self) -> Listing:
        listing = self.inner.scan()
        notes = [f"Other splits, not downloaded: {', '.join(self.others)}"] if self.others else []
        return replace(listing, notes=[*listing.notes, *notes])

    def read(self, name: str) -> Content:
        return self.inner.read(name)

    def labels(self, listing: Listing) -> Labels:
        return self.inner.labels(listing)

    def _all_splits(self, datasets: Any) -> Source:
        """Under reader version 1, the classes of a set of image files come from all its splits."""
        options = {"revision": self.settings.revision, "cache_dir": str(cache_dir("datasets"))}
        return _Rows(datasets.load_dataset(self.location, self.settings.subset, **options), self.settings)

    def _one_split(self, datasets: Any, entry: Path) -> Source:
        settings = self.settings
        cache.discard_if_damaged(entry)
        try:
            builder = datasets.load_dataset_builder(
                self.location, settings.subset, revision=settings.revision, cache_dir=str(entry)
            )
        except (ConnectionError, FileNotFoundError):
            if not (entry / "zips.json").exists():
                raise
            return self._zipped(entry)
        if splits := builder.config.data_files:  # none when offline, where the cache has only our split
            chosen = choose_splits(list(map(str, splits)), settings)
            self.others = [str(split) for split in splits if split not in chosen]
            addresses = [address for split in chosen for address in splits[split]]
            if builder.info.builder_name == "imagefolder" and any(
                each.endswith(".zip") for each in addresses
            ):
                _download_files(addresses, entry)
                return self._zipped(entry)
            builder.config.data_files = type(splits)({split: splits[split] for split in chosen})
            builder.info.splits = None
        builder.download_and_prepare(verification_mode="no_checks")
        if splits:
            cache.seal(entry)
        return _Rows(builder.as_dataset(), settings)

    def _zipped(self, entry: Path) -> Source:
        files = {name: Path(path) for name, path in json.loads((entry / "zips.json").read_text()).items()}
        return Shards.of_files(entry, replace(self.settings, split="all"), files)


class _Rows(Table):
    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return False

    def __init__(self, splits: Any, settings: DataSettings) -> None:
        super().__init__(settings.source, settings)
        self.take(splits)


def _download_files(addresses: list[str], entry: Path) -> None:
    """Download the files, and keep their list for machines with no network."""
    files = {}
    with progress("Downloading files", len(addresses)) as advance:
        for address in addresses:
            files[address.split("/", 5)[5]] = str(download(address))
            advance(1)
    write_text(entry / "zips.json", json.dumps(files))
    cache.seal(entry)
