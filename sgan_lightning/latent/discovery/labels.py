"""Latents that the user has labelled: in a table, or by sorting files into folders."""

import csv
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from io import StringIO
from itertools import zip_longest
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.discovery.boundaries import Labelled
from sgan_lightning.latent.points import Point, Points, gather
from sgan_lightning.models import Model
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.model import Label

Labels: TypeAlias = str | Path | Mapping[str, Points]

POINT_COLUMNS = ("file_name", "file", "seed")  # a file comes first: it also records its class and psi
CLASS_COLUMNS = ("label", "class")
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
            points, scores = _read_table(path)
            if len(found := codes(points)) != len(points):
                raise UserError(f"Each row of {path} must name one latent, and some file holds several.")
            return Labelled(found, scores)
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


def _read_table(path: Path) -> tuple[list[Point], dict[str, Tensor]]:
    columns = _read_columns(path)
    where = next(name for wanted in POINT_COLUMNS for name in columns if name.lower() == wanted)
    points: list[Point] = []
    for cell in columns[where]:
        if not cell or (where.lower() == "seed" and not cell.isdecimal()):
            raise UserError(f"{path} has a row whose {where} is '{cell}'. Correct it, or remove the row.")
        points.append(int(cell) if where.lower() == "seed" else path.parent / cell.replace("\\", "/"))
    scores: dict[str, Tensor] = {}
    for name, cells in columns.items():
        if name and name.lower() not in POINT_COLUMNS:
            scores |= _as_classes(cells) if name.lower() in CLASS_COLUMNS else _as_attribute(name, cells)
    return points, scores


def _read_columns(path: Path) -> dict[str, Sequence[str]]:
    """The header is the row that names the column of latents, which also settles the delimiter."""
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not in UTF-8. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    for delimiter in ",;\t|":
        with damage_reported(path):
            lines = list(csv.reader(StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
        rows = [cells for line in lines if any(cells := [cell.strip() for cell in line])]
        for index, header in enumerate(rows):
            if len(header) > 1 and {name.lower() for name in header} & set(POINT_COLUMNS):
                body = [row for row in rows[index + 1 :] if row != header]
                if (
                    any(any(row[len(header) :]) for row in body)
                    or max(Counter(filter(None, header)).values()) > 1
                ):
                    raise UserError(f"Every column of {path} needs a name of its own.")
                return {name: cells for name, *cells in zip_longest(header, *body, fillvalue="")}
    raise UserError(f"{path} needs a header row such as 'seed,smiling' or 'file_name,label'.")


def _as_attribute(name: str, cells: Sequence[str]) -> dict[str, Tensor]:
    """Yes and no; numbers, which are split halfway along their range; or else the names of classes."""
    if all(cell.lower() in ANSWERS for cell in cells if cell):
        return {name: torch.tensor([ANSWERS.get(cell.lower(), math.nan) for cell in cells])}
    try:
        numbers = torch.tensor([float(cell.replace(",", ".") or "nan") for cell in cells])
    except ValueError:
        return _as_classes(cells)
    known = numbers[~numbers.isnan()]
    return {name: numbers - (known.min() + known.max()) / 2}


def _as_classes(cells: Sequence[str]) -> dict[str, Tensor]:
    spellings = {cell.casefold(): cell for cell in cells if cell}
    return {
        name: torch.tensor(
            [(1.0 if cell.casefold() == folded else -1.0) if cell else math.nan for cell in cells]
        )
        for folded, name in spellings.items()
    }
