"""Turns a source's labels into class indices or vectors."""

import csv
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from io import StringIO
from itertools import chain, islice
from typing import Any, Self

import numpy as np

from sgan_lightning.errors import UserError

MAX_CLASSES = 100_000
LABEL_COLUMNS = ("label", "class", "labels", "classname", "category", "finelabel")
GAPS = {"NaN", "n/a", "N/A", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!"}  # as spreadsheets leave them


class NoLabels(UserError):
    """The source offers no labels, as opposed to faulty ones. A table's other `columns` may hold them."""

    def __init__(self, problem: str, columns: Sequence[str] = ()) -> None:
        super().__init__(problem)
        self.columns = columns


@dataclass(frozen=True)
class Labels:
    """One label for each image: int32 [N] indices into `classes`, or float32 [N, len(classes)] vectors.

    An image that has none holds -1 or NaN.
    """

    origin: str
    classes: tuple[str, ...]
    values: np.ndarray
    strays: tuple[str, ...] = ()  # files that have a label but are not among the images

    @classmethod
    def from_values(cls, origin: str, values: Sequence[object]) -> Self:
        """Make each distinct name or number a class, with 2 before 10. Lists of numbers become vectors."""
        if any(isinstance(value, list) for value in values):
            return cls._from_vectors(origin, values)
        if any(isinstance(value, dict | bytes) for value in values):
            raise UserError(f"The labels in {origin} must be names, whole numbers or lists of numbers.")
        names = {value: _class_name(value) for value in set(values)}
        classes = sorted(set(names.values()) - {""}, key=_natural_order)
        indices = {name: index for index, name in enumerate(classes)}
        return cls.from_indices(origin, [indices.get(names[value]) for value in values], classes)

    @classmethod
    def from_numbers(cls, origin: str, values: Sequence[Any]) -> Self:
        """Take whole numbers as indices, as the official code does, even if some go unused."""
        if all(value is None or (type(value) is int and value >= 0) for value in values):
            return cls.from_indices(origin, values, range(max(value or 0 for value in values) + 1))
        return cls.from_values(origin, values)

    @classmethod
    def from_indices(cls, origin: str, indices: Sequence[int | None], classes: Sequence[object]) -> Self:
        if all(index is None or index < 0 for index in indices):
            raise NoLabels(f"{origin} gives a label to none of the images")
        if len(classes) > MAX_CLASSES:
            raise UserError(f"{origin} gives {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
        values = np.array([-1 if index is None else index for index in indices], np.int32)
        return cls(origin, tuple(map(str, classes)), values)

    @classmethod
    def _from_vectors(cls, origin: str, vectors: Sequence[object]) -> Self:
        width = next(len(vector) for vector in vectors if isinstance(vector, list))
        try:
            values = np.array([[np.nan] * width if each is None else each for each in vectors], np.float32)
        except (TypeError, ValueError):
            values = np.empty(0, np.float32)
        if values.ndim != 2 or not width:
            raise UserError(f"The label vectors in {origin} must be lists of numbers, all of one length.")
        return cls(origin, tuple(map(str, range(width))), values)

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, values=self.values[indices])

    def missing(self) -> np.ndarray:
        """Return the indices of the images that have no label."""
        return np.flatnonzero(self.values < 0 if self.values.ndim == 1 else ~np.isfinite(self.values).all(1))

    def counts(self) -> dict[str, int]:
        """Count the images in each class. Vectors have no classes."""
        if self.values.ndim == 2:
            return {}
        counts = np.bincount(self.values[self.values >= 0], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))


def find_column(columns: Sequence[str], wanted: str | None, usual: Sequence[str]) -> str | None:
    """Find the wanted column, or else the first usual one, whatever its case, spaces and punctuation."""
    if wanted in columns:
        return wanted
    by_plain_name = {_plain(column): column for column in columns}
    names = [_plain(wanted)] if wanted else usual
    return next((by_plain_name[name] for name in names if name in by_plain_name), None)


def find_label_column(origin: str, columns: Sequence[str], wanted: str | None) -> str:
    if column := find_column(columns, wanted, LABEL_COLUMNS):
        return column
    problem = f"{origin} has no column '{wanted or 'label'}' (set data.label_column to one of: "
    problem += f"{', '.join(filter(None, columns))})"
    raise UserError(problem) if wanted else NoLabels(problem, columns)


def read_csv(name: str, content: bytes, is_header: Callable[[list[str]], object]) -> Iterator[list[str]]:
    """Yield a table's rows from its header on, which settles the delimiter. With no header, yield none."""
    try:
        text = content.decode(json.detect_encoding(content))
        for delimiter in ",;\t|":
            reader = csv.reader(StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            rows = filter(any, ([cell.strip() for cell in row] for row in reader))
            if header := next((row for row in islice(rows, 20) if len(row) > 1 and is_header(row)), None):
                yield from chain([header], rows)
                return
    except UnicodeDecodeError:
        raise UserError(f"{name} is not in UTF-8. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    except csv.Error as error:
        raise UserError(f"Cannot read {name}: {error}.") from None


def _plain(column: str) -> str:
    return re.sub(r"[\W_]", "", column).casefold()


def _class_name(value: object) -> str:
    """Name a value's class, or return "" for a gap. Tables with gaps turn class 3 into 3.0."""
    name = " ".join(unicodedata.normalize("NFC", str(value)).split())
    if value is None or value != value or name in GAPS:
        return ""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", name)


def _natural_order(name: str) -> tuple[list[str | int], str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))], name
