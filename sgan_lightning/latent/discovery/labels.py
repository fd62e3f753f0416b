"""Latents that the user has labelled: in a table, or by sorting files into folders."""

import csv
import json
import math
from collections.abc import Mapping, Sequence
from io import StringIO
from itertools import zip_longest
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.discovery.boundaries import Labelled
from sgan_lightning.latent.latents import latents_of
from sgan_lightning.latent.points import Point, Points, gather
from sgan_lightning.models import Model
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.model import Label

Labels: TypeAlias = str | Path | Mapping[str, Points]
Columns: TypeAlias = Mapping[str, Sequence[str]]  # by their names in lower case

POINT_COLUMNS = ("file_name", "file", "seed")  # a file comes first: it also records its class and psi
CLASS_COLUMNS = ("label", "class")
UNKNOWN = ("n/a", "#n/a", "na", "nan", "?")
ANSWERS = {"yes": 1, "true": 1, "1": 1, "no": -1, "false": -1, "0": -1, "-1": -1}


def read_labels(model: Model, labels: Labels, label: Label = None, psi: float = 1) -> Labelled:
    """A CSV file, a folder with a subfolder for each class, or each class's latents by its name."""

    def codes(points: Points) -> Tensor:
        latents = gather(model, points, label=label, psi=psi)
        found = latents.z if latents.ws is None else latents.ws.mean(1)
        assert found is not None
        return found.cpu()

    if not isinstance(labels, Mapping):
        path = user_path(labels)
        if not path.is_dir():
            columns = _read_columns(path)
            found = codes(_points(model, path, columns, label, psi))
            if any(len(cells) != len(found) for cells in columns.values()):
                raise UserError(f"Each row of {path} must name one latent, and some file holds several.")
            return Labelled(found, _scores(columns))
        labels = _read_folders(path)
    groups = {name: codes(points) for name, points in labels.items()}
    names = [name for name, group in groups.items() for _ in group]
    return Labelled(torch.cat(list(groups.values())), _as_classes(names))


def _read_folders(root: Path) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path in sorted(root.glob("*/**/*")):
        parts = path.relative_to(root).parts
        if path.suffix.lower() in (".png", ".npz") and not any(part.startswith(".") for part in parts):
            groups.setdefault(parts[0], []).append(path)
    if len(groups) < 2:
        raise UserError(f"{root} needs two or more subfolders, each with one class's PNGs or latents.")
    return groups


def _points(model: Model, path: Path, columns: Columns, label: Label, psi: float) -> list[Point]:
    where = next(name for name in POINT_COLUMNS if name in columns)
    for cell in columns[where]:
        if not cell or (where == "seed" and not cell.isdecimal()):
            raise UserError(f"{path} has a row whose {where} is '{cell}'. Correct it, or remove the row.")
    if where != "seed":
        return [path.parent / cell.replace("\\", "/") for cell in columns[where]]
    seeds = [int(cell) for cell in columns[where]]
    if model.spec.classes and "class" in columns:
        return [latents_of(model, seeds, label=[cell or label for cell in columns["class"]], psi=psi)]
    return list(seeds)


def _scores(columns: Columns) -> dict[str, Tensor]:
    scores: dict[str, Tensor] = {}
    for name, cells in columns.items():
        if name and name not in POINT_COLUMNS:
            cells = [normalize("NFKC", cell) for cell in cells]
            scores |= _as_classes(cells) if name in CLASS_COLUMNS else _as_attribute(name, cells)
    return scores


def _read_columns(path: Path) -> Columns:
    header, *rows = _read_rows(path)
    body, names = [row for row in rows if row != header], [name.casefold() for name in header]
    if any(any(row[len(names) :]) for row in body) or any(name and names.count(name) > 1 for name in names):
        raise UserError(f"Every column of {path} needs a name of its own.")
    if not body:
        raise UserError(f"{path} has no rows below its header.")
    return {name: cells for name, *cells in zip_longest(names, *body, fillvalue="")}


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
            if len(row) > 1 and any(cell.casefold() in POINT_COLUMNS for cell in row):
                if any("\n" in cell for cells in rows for cell in cells):
                    raise UserError(f"{path} has an unclosed quote, or a line break within a cell.")
                return rows[index:]
    raise UserError(f"{path} needs a header row such as 'seed,smiling' or 'file_name,label'.")


def _as_attribute(name: str, cells: Sequence[str]) -> dict[str, Tensor]:
    """Yes and no; numbers, which are split halfway along their range; or else the names of classes."""
    cells = ["" if cell.lower() in UNKNOWN else cell for cell in cells]
    if all(cell.lower() in ANSWERS for cell in cells if cell):
        return {name: torch.tensor([ANSWERS.get(cell.lower(), math.nan) for cell in cells])}
    try:
        numbers = torch.tensor([float(cell.replace(",", ".") or "nan") for cell in cells])
    except ValueError:
        return _as_classes(cells)
    known = numbers[numbers.isfinite()]
    return {name: numbers - (known.min() + known.max()) / 2} if len(known) else {}


def _as_classes(cells: Sequence[str]) -> dict[str, Tensor]:
    spellings = {cell.casefold(): cell for cell in cells if cell}
    return {
        name: torch.tensor(
            [(1.0 if cell.casefold() == folded else -1.0) if cell else math.nan for cell in cells]
        )
        for folded, name in spellings.items()
    }
