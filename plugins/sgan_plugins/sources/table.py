"""Reads Parquet files and data sets of the `datasets` library. An image's name is its row number."""

import errno
import glob
import io
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from sgan_lightning.data import DataSettings, Labels, Listing, Source, Unreadable, cache
from sgan_lightning.data.labels import find_column, find_label_column
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import cache_dir, move_hub_cache
from sgan_lightning.models.downloads import from_hub
from sgan_plugins.sources.archive import Zip, relative_name
from sgan_plugins.sources.folder import kind_of, read_file
from sgan_plugins.sources.splits import split_of

if TYPE_CHECKING:
    from datasets import Dataset


class Table(Source):
    """The rows of a table that `datasets` has loaded."""

    priority = -1
    options: ClassVar[tuple[str, ...]] = ("split",)
    folder = Path()  # from which rows' paths start

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return False

    def take(self, splits: "Mapping[str, Dataset]", stamp: str | None = None) -> Self:
        """Choose the split and its column of images."""
        from datasets import concatenate_datasets

        chosen = choose_splits(list(splits), self.settings)
        parts = [splits[name] for name in chosen]
        self.rows = concatenate_datasets(parts) if parts[1:] else parts[0]
        self.unused = {
            f"in the split '{name}'": len(rows) for name, rows in splits.items() if name not in chosen
        }
        self.column = _image_column(self.rows, self.settings)
        self.stamp = cache.key(stamp or self.rows._fingerprint, chosen, self.settings.subset, self.column)
        return self

    def scan(self) -> Listing:
        stamps = [cache.file_stamp(self.folder / path.rpartition("::")[2]) for path in self._outside_files()]
        names = [f"{row:08d}" for row in range(len(self.rows))]
        return Listing(names, cache.key(self.stamp, stamps), self.unused)

    def read(self, name: str) -> bytes:
        cell = self.cell(int(name))
        content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
        if isinstance(content, bytes):
            return content
        if not path:
            raise Unreadable("the row holds no image")
        member, _, container = path.rpartition("::")  # zip://MEMBER::FILE
        is_remote = container.startswith("hf://datasets/") and not isinstance(self.location, Path | str)
        if not (file := from_hub(container) if is_remote else self.folder / container).is_file():
            raise Unreadable(f"it refers to {path}, which is missing")
        member = relative_name(member.removeprefix("zip://"))
        return Zip(file, self.settings).read_file(member) if member else read_file(file)

    def cell(self, row: int) -> Any:
        return self.rows.data.fast_slice(row, 1).column(self.column)[0].as_py()

    def labels(self, listing: Listing) -> Labels:
        others = [column for column in self.rows.column_names if column != self.column]
        column = find_label_column("the table", others, self.settings.label_column)
        origin = f"the column '{column}'"
        values = self.rows.select_columns(column).with_format("arrow")[:].column(0).to_pylist()
        if classes := getattr(self.rows.features[column], "names", None):
            return Labels.from_indices(origin, values, classes)
        return Labels.from_values(origin, values)

    def _outside_files(self) -> Iterator[str]:
        """Yield the paths of the images that rows refer to and do not hold, since those can change."""
        for chunk in self.rows.data.column(self.column).chunks:
            if {"bytes", "path"} <= set(getattr(chunk.type, "names", ())) and chunk.field("bytes").null_count:
                paths = chunk.field("path").filter(chunk.field("bytes").is_null())
                yield from filter(None, paths.to_pylist())


class Parquet(Table):
    """A Parquet file, or a folder of them such as a copy of a Hugging Face data set."""

    options = ("split", "subset")

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return kind_of(location, settings) == "tables"

    def __init__(self, location: Path, settings: DataSettings) -> None:
        from pyarrow.parquet import read_metadata

        super().__init__(location, settings)
        self.folder = location if location.is_dir() else location.parent
        if location.is_file() and settings.subset:
            raise UserError(f"data.subset does not apply to {location}. Set it to null.")
        if location.is_dir() and "[" in str(location):
            raise UserError(f"`datasets` takes the brackets in {location} for a pattern. Rename the folder.")
        files = sorted([*location.rglob("*.parquet"), *location.glob("README.md")]) or [location]
        content = cache.key([(str(file.relative_to(self.folder)), cache.checksum(file)) for file in files])
        # `datasets` makes a copy for each place and date, so each has an entry of its own.
        dates = [file.stat().st_mtime_ns for file in files]
        entry = cache_dir("unpacked") / cache.key(str(location), content, dates, settings.subset)
        size = sum(file.stat().st_size for file in files)
        self.lease = cache.ensure(entry, size, lambda: self._load(entry))
        self.take(self._load(entry), content)
        # `datasets` guesses splits from file names, and drops what fits none.
        total = sum(read_metadata(file).num_rows for file in location.rglob("[!.]*.parquet"))
        if (dropped := total - len(self.rows) - sum(self.unused.values())) > 0:
            self.unused["in Parquet files of no split"] = dropped

    def _load(self, entry: Path) -> "Mapping[str, Dataset]":
        path = self.location
        with loading(path) as datasets, redirect_stderr(io.StringIO()):  # its bar would break into ours
            if path.is_dir() and self.settings.kind and not self.settings.subset:
                # Given a mixed folder, `datasets` would read its commonest kind of file.
                return datasets.load_dataset("parquet", data_files=_by_split(path), cache_dir=str(entry))
            if path.is_dir():
                return datasets.load_dataset(str(path), self.settings.subset, cache_dir=str(entry))
            return {"train": datasets.Dataset.from_parquet(glob.escape(str(path)), cache_dir=str(entry))}


class Loaded(Table):
    """A Dataset or DatasetDict given in Python. One with a transform, or arrays, is read item by item."""

    sequential = True

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        if not (datasets := sys.modules.get("datasets")):  # without it there can be no Dataset
            return False
        parts = location.values() if isinstance(location, datasets.DatasetDict) else [location]
        return all(
            isinstance(rows, datasets.Dataset)
            and rows.format["type"] != "custom"
            and any(isinstance(feature, datasets.Image) for feature in rows.features.values())
            for rows in parts
        )

    def __init__(self, location: Any, settings: DataSettings) -> None:
        super().__init__(location, settings)
        self.take(location if isinstance(location, dict) else {"train": location})
        self._cells = self.rows.select_columns(self.column).with_format("arrow")

    def cell(self, row: int) -> Any:
        return self._cells[row].column(0)[0].as_py()  # which follows a shuffle or a selection


def choose_splits(splits: list[str], settings: DataSettings) -> list[str]:
    split = settings.split or (splits[0] if len(splits) == 1 else "train")
    if split not in (*splits, "all"):
        raise UserError(f"{settings.source} has no split '{split}'. {suggest(split, splits)}")
    return [split] if split in splits else splits


@contextmanager
def loading(what: object) -> Iterator[Any]:
    """Yield the `datasets` library, and explain its errors."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or even local files are reported to the Hub
    move_hub_cache()
    try:
        yield datasets
    except UserError:
        raise
    except Exception as error:  # from datasets, Arrow, the Hub's client or the network
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.ENOSPC):
            raise  # the disk's fault, not the data set's
        raise UserError(f"Cannot load {what}: {error.__cause__ or error}") from error


def _by_split(folder: Path) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for file in sorted(folder.rglob("[!.]*.parquet")):
        splits.setdefault((split_of(str(file.relative_to(folder))) or ["train"])[0], []).append(str(file))
    return splits


def _image_column(rows: "Dataset", settings: DataSettings) -> str:
    from datasets import Image

    typed = [name for name, feature in rows.features.items() if isinstance(feature, Image)]
    if len(typed) == 1 and not settings.image_column:
        return typed[0]
    if column := find_column(rows.column_names, settings.image_column, ("image", "img")):
        return column
    raise UserError(
        f"{settings.source} has no column '{settings.image_column or 'image'}'. "
        f"Set data.image_column to one of: {', '.join(rows.column_names)}."
    )
