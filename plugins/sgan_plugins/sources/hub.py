"""Reads a data set on the Hugging Face Hub, and downloads only the split in use."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from sgan_lightning.console import progress
from sgan_lightning.data import DataSettings, Labels, Listing, Source, cache
from sgan_lightning.data.decoding import Content
from sgan_lightning.data.settings import HUB_NAME
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, write_text
from sgan_lightning.models.downloads import from_hub
from sgan_plugins.sources.shards import Shards
from sgan_plugins.sources.table import Table, choose_splits, loading


class Hub(Source):
    """A Hugging Face data set, named as hf://OWNER/NAME."""

    priority = -1
    options = ("split", "subset", "revision")

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return isinstance(location, str) and location.startswith("hf://")

    def __init__(self, address: str, settings: DataSettings) -> None:
        location = address.removeprefix("hf://").rstrip("/")
        location = location.removeprefix("datasets/") if location.count("/") == 2 else location
        if not HUB_NAME.fullmatch(location):
            raise UserError(f"{address} names no Hugging Face data set. Write it as hf://OWNER/NAME.")
        if Path(location).exists():
            raise UserError(f"`datasets` would read ./{location} in place of {address}. Run this elsewhere.")
        super().__init__(location, settings)
        self.others: list[str] = []
        with loading(f"{address} from the Hugging Face Hub") as datasets:
            if settings.version == 1:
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
        splits = datasets.load_dataset(self.location, self.settings.subset, **options)
        return Table(self.location, self.settings).take(splits)

    def _one_split(self, datasets: Any, entry: Path) -> Source:
        settings = self.settings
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
            is_zipped = any(address.endswith(".zip") for address in addresses)
            if is_zipped and builder.info.builder_name == "imagefolder":  # which fails on class folders
                _download_files(addresses, entry)
                return self._zipped(entry)
            builder.config.data_files = type(splits)({split: splits[split] for split in chosen})
            builder.info.splits = None
        builder.download_and_prepare(verification_mode="no_checks")
        return Table(self.location, settings).take(builder.as_dataset())

    def _zipped(self, entry: Path) -> Source:
        files = {name: Path(path) for name, path in json.loads((entry / "zips.json").read_text()).items()}
        return Shards.of_files(entry, replace(self.settings, split="all"), files)


def _download_files(addresses: list[str], entry: Path) -> None:
    """Download the files, and keep their list for machines with no network."""
    files = {}
    with progress("Downloading", len(addresses), "files") as advance:
        for address in addresses:
            files[address.split("/", 5)[5]] = str(from_hub(address))
            advance(1)
    write_text(entry / "zips.json", json.dumps(files))
