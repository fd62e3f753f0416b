"""A table of labels, as spreadsheets save it."""

import csv
import json
import math
import re
from collections.abc import Sequence
from io import StringIO
from itertools import zip_longest
from pathlib import Path
from unicodedata import normalize

import torch
from torch import Tensor

from sgan_lightning.data.labels import find_column
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.models.limits import damage_reported

POINT_COLUMNS = ("filename", "file", "seed")  # a file comes first: it also records its class and psi
UNKNOWN = ("", "n/a", "#n/a", "na", "nan", "?")
ANSWERS = dict.fromkeys(("yes", "y", "true", "1"), 1) | dict.fromkeys(("no", "n", "false", "0", "-1"), -1)
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Table:
    """A column is interpreted only when it is asked for, so the others may hold anything."""

    def __init__(self, path: Path) -> None:
        header, *rows = _read_rows(path)
        body, names = [row for row in rows if row != header], [_folded(name) for name in header]
        repeats = any(name and names.count(name) > 1 for name in names)
        if repeats or any(any(row[len(names) :]) for row in body):
            raise UserError(f"Every column of {path} needs a name of its own.")
        if not body:
            raise UserError(f"{path} has no rows below its header.")
        self.path, self.point_column = path, str(find_column(names, None, POINT_COLUMNS))
        self.columns = {name: cells for name, *cells in zip_longest(names, *body, fillvalue="")}
        self._attributes = {
            name: [_folded(cell) for cell in cells]
            for name, cells in self.columns.items()
            if name and not find_column([name], None, POINT_COLUMNS)
        }

    def scores(self, attribute: str) -> Tensor:
        """Of a column, a value or COLUMN=VALUE: above 0 where it is present, and NaN if unknown."""
        name = _folded(attribute)
        if name in self._attributes:
            return self._measured(name)
        values = [(column, cell) for column, cells in self._attributes.items() for cell in set(cells) if cell]
        found = [(column, value) for column, value in values if name in (value, f"{column}={value}")]
        if not found:
            words = {value for _, value in values if value not in ANSWERS and not NUMBER.fullmatch(value)}
            hint = suggest(name, {*self._attributes, *words})
            raise UserError(f"{self.path} has no attribute or class '{attribute}'. {hint}")
        if len(found) > 1:
            choices = " or ".join(f"'{column}={value}'" for column, value in found)
            raise UserError(f"'{attribute}' is in several columns of {self.path}. Write {choices}.")
        ((column, value),) = found
        meanings = dict.fromkeys(UNKNOWN, math.nan) | {value: 1.0}
        return torch.tensor([meanings.get(cell, -1.0) for cell in self._attributes[column]])

    def _measured(self, column: str) -> Tensor:
        """Scores from a column of yes and no, or of numbers, which are split halfway along their range."""
        cells = self._attributes[column]
        known = [cell for cell in cells if cell not in UNKNOWN]
        if all(cell in ANSWERS for cell in known):
            return torch.tensor([ANSWERS.get(cell, math.nan) for cell in cells])
        if odd := [cell for cell in known if not NUMBER.fullmatch(cell)]:
            cell = min(odd, key=lambda cell: cell in ANSWERS)
            raise UserError(
                f"The column '{column}' of {self.path} must hold yes and no, or bare numbers, but has "
                f"'{cell}'. Correct that, or ask for one value, as in '{column}={cell}'."
            )
        if unclear := _maybe_thousands(known):
            raise UserError(
                f"'{unclear}' in {self.path} may have a mark for decimals or thousands. "
                f"Write the column '{column}' with decimal points and no thousands separators."
            )
        numbers = {cell: float(cell.replace(",", ".")) for cell in known}
        middle = (min(numbers.values()) + max(numbers.values())) / 2
        return torch.tensor([numbers.get(cell, math.nan) - middle for cell in cells])


def _folded(text: str) -> str:
    return normalize("NFKC", text).casefold()


def _maybe_thousands(numbers: Sequence[str]) -> str | None:
    """The decimal mark is a point, unless some number has a comma that can be nothing else."""
    grouped = [number for number in numbers if THOUSANDS.fullmatch(number)]
    separator = "." if any("," in number for number in set(numbers) - set(grouped)) else ","
    return next((number for number in grouped if separator in number), None)


def _read_rows(path: Path) -> list[list[str]]:
    """From the header on: the row that names the column of latents, which also settles the delimiter."""
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not in UTF-8. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    for delimiter in ",;\t|":
        with damage_reported(path):
            lines = list(csv.reader(StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
        rows = [cells for line in lines if any(cells := [cell.strip() for cell in line])]
        for index, row in enumerate(rows):
            if len(row) > 1 and find_column(row, None, POINT_COLUMNS):
                if any("\n" in cell for cells in rows for cell in cells):
                    raise UserError(f"{path} has an unclosed quote, or a line break within a cell.")
                return rows[index:]
    raise UserError(f"{path} needs a header row such as 'seed,smiling' or 'file_name,label'.")
