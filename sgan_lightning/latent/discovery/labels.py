"""Latents that the user has labelled: in a table, or by sorting files into folders."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor

from sgan_lightning.data.source import is_hidden
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.archive import SUFFIXES
from sgan_lightning.latent.discovery.boundaries import Labelled
from sgan_lightning.latent.discovery.tables import Table
from sgan_lightning.latent.latents import latents_of
from sgan_lightning.latent.points import Points, open_points
from sgan_lightning.models import Model
from sgan_lightning.models.model import Label

Labels: TypeAlias = str | Path | Mapping[str, Points]


def read_labels(
    model: Model, labels: Labels, attributes: Sequence[str], label: Label = None, psi: float = 1
) -> Labelled:
    """A CSV file, a folder with a subfolder for each class, or each class's latents by its name."""

    def codes(points: Points) -> Tensor:
        return torch.cat([part.codes.cpu() for part in open_points(model, points, label=label, psi=psi)])

    if not isinstance(labels, Mapping) and not user_path(labels).is_dir():
        table = Table(user_path(labels))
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
    """A picture that the studio saved beside its latent counts once."""
    groups: dict[str, list[Path]] = {}
    for path in sorted(root.glob("*/**/*")):
        name, suffix = path.relative_to(root), path.suffix.lower()
        wanted = suffix in SUFFIXES or (suffix == ".png" and not path.with_suffix(".npz").exists())
        if wanted and not is_hidden(name.as_posix()):
            groups.setdefault(name.parts[0], []).append(path)
    return groups


def _points(model: Model, table: Table, label: Label, psi: float) -> Points:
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
