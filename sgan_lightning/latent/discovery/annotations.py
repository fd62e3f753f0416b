"""Reads latents that the user has labelled, in a table or by sorting files into folders."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor

from sgan_lightning.data.labels import find_column, read_csv
from sgan_lightning.data.source import is_hidden
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import user_path
from sgan_lightning.latent.discovery.interfacegan import Labelled, folded
from sgan_lightning.models.archive import SUFFIXES
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.latents import latents_of
from sgan_lightning.models.model import Model
from sgan_lightning.models.points import Points, open_points

Labels: TypeAlias = str | Path | Mapping[str, Points]

POINT_COLUMNS = ("filename", "file", "seed")  # a file comes first: it also records its class and psi
UNKNOWN = ("", "n/a", "#n/a", "na", "nan", "?")
ANSWERS = dict.fromkeys(("yes", "y", "true", "1"), 1) | dict.fromkeys(("no", "n", "false", "0", "-1"), -1)
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def read_labels(
    model: Model, labels: Labels, attributes: Sequence[str], label: Label = None, psi: float = 1
) -> Labelled:
    """Read a CSV file, a folder with a subfolder for each class, or each class's latents by its name."""

    def codes(points: Points) -> Tensor:
        return torch.cat([part.codes.cpu() for part in open_points(model, points, label=label, psi=psi)])

    if not isinstance(labels, Mapping) and not user_path(labels).is_dir():
        table = AttributeTable(user_path(labels))
        scores = {name: table.scores(name) for name in attributes}
        found = codes(_points(model, table, label, psi))
        if len(found) != len(table.columns[table.point_column]):
            raise UserError(f"Each row of {table.path} must name one latent, and some file holds several.")
        return Labelled(found, scores)

    classes = labels if isinstance(labels, Mapping) else _read_folders(user_path(labels))
    if len(classes) < 2:
        raise UserError("The labels need two or more classes, such as subfolders of PNGs or latents.")
    groups = {name: codes(points) for name, points in classes.items()}
    owners = [name for name, group in groups.items() for _ in group]
    scores = {name: torch.tensor([1.0 if owner == name else -1.0 for owner in owners]) for name in groups}
    return Labelled(torch.cat(list(groups.values())), scores)


def _read_folders(root: Path) -> dict[str, list[Path]]:
    """List each subfolder's files. A picture that the studio saved beside its latent counts once."""
    groups: dict[str, list[Path]] = {}
    for path in sorted(root.glob("*/**/*")):
        name, suffix = path.relative_to(root), path.suffix.lower()
        wanted = suffix in SUFFIXES or (suffix == ".png" and not path.with_suffix(".npz").exists())
        if wanted and not is_hidden(name.as_posix()):
            groups.setdefault(name.parts[0], []).append(path)
    return groups


def _points(model: Model, table: "AttributeTable", label: Label, psi: float) -> Points:
    column, cells = table.point_column, table.columns[table.point_column]
    for cell in cells:
        if not cell or (column == "seed" and not re.fullmatch(r"\d{1,18}([.,]0)?", cell)):
            raise UserError(f"{table.path} has a row whose {column} is '{cell}'. Correct or remove it.")
    if column != "seed":
        return [table.path.parent / cell.replace("\\", "/") for cell in cells]
    seeds = [int(re.split("[.,]", cell)[0]) for cell in cells]
    if model.spec.classes and "class" in table.columns:
        return latents_of(model, seeds, label=[cell or label for cell in table.columns["class"]], psi=psi)
    return seeds


class AttributeTable:
    """A CSV file of labels. A column is read only when it is asked for, so the others may hold anything."""

    def __init__(self, path: Path) -> None:
        lines = list(
            read_csv(str(path), path.read_bytes(), lambda row: find_column(row, None, POINT_COLUMNS))
        )
        if not lines:
            raise UserError(f"{path} needs a header row such as 'seed,smiling' or 'file_name,label'.")
        if any("\n" in cell for line in lines for cell in line):
            raise UserError(f"{path} has an unclosed quote, or a line break within a cell.")
        header, *rows = lines
        body, names = [row for row in rows if row != header], [folded(name) for name in header]
        repeats = any(name and names.count(name) > 1 for name in names)
        if repeats or any(any(row[len(names) :]) for row in body):
            raise UserError(f"Every column of {path} needs a name of its own.")
        if not body:
            raise UserError(f"{path} has no rows below its header.")
        self.path, self.point_column = path, str(find_column(names, None, POINT_COLUMNS))
        self.columns = {name: cells for name, *cells in zip_longest(names, *body, fillvalue="")}
        self._attributes = {
            name: [folded(cell) for cell in cells]
            for name, cells in self.columns.items()
            if name and not find_column([name], None, POINT_COLUMNS)
        }

    def scores(self, attribute: str) -> Tensor:
        """Score each row for a column, a value or COLUMN=VALUE: above 0 if present, and NaN if unknown."""
        name = folded(attribute)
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
        """Score a column of yes and no, or one of numbers, which are split halfway along their range."""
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


def _maybe_thousands(numbers: Sequence[str]) -> str | None:
    """Find a number such as 1,200. The decimal mark is a point, unless some comma can be nothing else."""
    grouped = [number for number in numbers if THOUSANDS.fullmatch(number)]
    separator = "." if any("," in number for number in set(numbers) - set(grouped)) else ","
    return next((number for number in grouped if separator in number), None)
