"""A direction to edit along, and its files: ours, and those that SeFa, GANSpace and InterFaceGAN publish."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.data.report import some
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import StyleGenerator
from sgan_lightning.models.archive import check_finite, find_arrays, only_array, read_archive, write_archive
from sgan_lightning.models.latents import W_KEYS, is_in_z, note_other_model
from sgan_lightning.models.layers import rows_of
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.model import Model

KEYS = ("direction", "boundary", *W_KEYS)  # the names that other programs give to one direction
COMPONENTS = {"comp": "std", "lat_comp": "lat_stdev"}  # GANSpace's unit vectors, and their deviations


@dataclass(frozen=True, eq=False, kw_only=True)
class Direction:
    """A direction in W, W+ or Z.

    Args:
        name: Its name, which its file also gets.
        vector: One step of an edit, as [w_dim], [num_ws, w_dim] or [z_dim].
        in_z: Whether it moves z. In a model with no W, every direction does.
        layers: The rows of ws that an edit moves by default, or None for all.
        model: The fingerprint of the model that it was found for.
        about: How it was found.
    """

    name: str
    vector: Tensor = field(repr=False)
    in_z: bool = False
    layers: list[int] | None = None
    model: str
    about: dict[str, Any] = field(default_factory=dict)

    def save(self, path: str | Path) -> Path:
        """Write an .npz file."""
        record = {key: getattr(self, key) for key in ("name", "in_z", "layers", "model", "about")}
        return write_archive(path, {"direction": self.vector}, record)


def opened_direction(
    direction: Direction | str | Path, model: Model, pick: str | int | None = None
) -> Direction:
    """Return a direction, or the one in a file, as it fits this model."""
    if not isinstance(direction, Direction):
        return load_direction(direction, model, pick)
    if pick is not None:
        raise UserError("`pick` chooses among the directions in a file. This is one direction already.")
    if model.owns(direction.model):
        return direction
    return _fitted(model, direction, f"The direction '{direction.name}'")


def open_directions(
    model: Model, given: Iterable[Direction | str | Path] | str | Path, most: int = 32
) -> list[Direction]:
    """Return these directions, the first `most` in each of these files, and ours in each of these folders."""
    found = []
    for each in [given] if isinstance(given, str | Path) else given:
        if isinstance(each, Direction):
            found.append(opened_direction(each, model))
        elif not (path := user_path(each)).is_dir():
            found += _read(path, model)[:most]
        elif files := [
            file for file in sorted(path.glob("[!.]*.npz")) if "direction" in read_archive(file)[0]
        ]:
            found += [load_direction(file, model) for file in files]
        else:
            raise UserError(f"{path} holds no directions. `sgan directions` finds them.")
    return found


def load_direction(path: str | Path, model: Model, pick: str | int | None = None) -> Direction:
    """Read our direction or another program's. If the file holds several, `pick` is one's name or number."""
    found = _read(user_path(path), model, by_rows=pick is not None)
    if pick is None and len(found) == 1:
        return found[0]
    names = [each.name for each in found]
    for keys in (names, list(map(str, range(len(found))))):
        if pick is not None and str(pick) in keys:
            return found[keys.index(str(pick))]
    cause = f"holds {len(found):,} directions" if pick is None else f"has no direction '{pick}'"
    named = "" if names[0].endswith("[0]") else f", or a name: {some(names, 12)}"
    raise UserError(f"{path} {cause}. Choose one with --pick and a number from 0 to {len(found) - 1}{named}.")


def _read(path: Path, model: Model, by_rows: bool = False) -> list[Direction]:
    """Read all the directions in a file. With `by_rows`, even a matrix of the shape of W+ holds several."""
    tensors, record = read_archive(path)
    with damage_reported(path):
        if record:
            ours = find_arrays(tensors, ["direction"]).values()
            vectors, in_z = {str(record.get("name", path.stem)): each for each in ours}, record.get("in_z")
        else:
            key, vectors = _published(tensors, path.stem, model, by_rows)
            in_z = vectors and is_in_z(model, next(iter(vectors.values())), path, key)
        if not vectors:
            raise UserError(f"{path} holds no direction for this model. `sgan directions` finds them.")
        made_for, about = record.get("model", model.fingerprint), dict(record.get("about", {}))
        new = partial(Direction, in_z=bool(in_z), layers=record.get("layers"), model=made_for, about=about)
        return [_fitted(model, new(name=name, vector=vector), path) for name, vector in vectors.items()]


def _published(
    tensors: dict[str, Tensor], stem: str, model: Model, by_rows: bool
) -> tuple[str, dict[str, Tensor]]:
    """Return the key that another program saved its vectors under, if they share one, and them by name."""
    shapes = _shapes(model, in_z=False) + _shapes(model, in_z=True)
    if (key := "eigvec") in tensors:  # SeFa's directions are its columns
        rows = tensors[key].T
    elif key := next((key for key in COMPONENTS if key in tensors), ""):
        rows = torch.atleast_2d(tensors[key].squeeze())
        rows = rows * tensors.get(COMPONENTS[key], torch.ones(1)).reshape(-1, *[1] * (rows.ndim - 1))
    else:
        tensors = find_arrays(tensors, KEYS) or tensors
        if (array := only_array(tensors)) is None:
            named = {name: each for name, each in tensors.items() if list(each.squeeze().shape) in shapes}
            return "".join(named) if len(named) == 1 else "", named
        key, rows = next(iter(tensors)), array.squeeze()
        if rows.ndim < 2 or (not by_rows and list(_one_if_alike(rows).shape) in shapes):
            return key, {stem: array}
    return key, {f"{stem}[{index}]": row for index, row in enumerate(rows)}


def _shapes(model: Model, in_z: bool) -> list[list[int]]:
    generator = model.generator
    if in_z or not isinstance(generator, StyleGenerator):
        return [[generator.z_dim]]
    return [[generator.w_dim], [generator.num_ws, generator.w_dim]]


def _one_if_alike(vector: Tensor) -> Tensor:
    """Turn a direction in W+ whose rows are all alike into one in W, which fits a model of any depth."""
    return vector[0] if vector.ndim == 2 and len(vector) and (vector == vector[0]).all() else vector


def _fitted(model: Model, direction: Direction, what: object) -> Direction:
    check_finite(direction.vector, what)
    vector, in_z = _one_if_alike(direction.vector.squeeze()), direction.in_z or not model.has_w
    if list(vector.shape) not in (shapes := _shapes(model, in_z)):
        raise UserError(
            f"{what} does not fit this model: it has a direction of shape {list(direction.vector.shape)}, "
            f"and one in {'Z' if in_z else 'W'} here is {' or '.join(map(str, shapes))}."
        )
    if not model.owns(direction.model):
        note_other_model("a direction", direction.model, model.fingerprint)
    layers = direction.layers
    if layers:
        styled = model.style_generator("a choice of layers")
        layers = rows_of(styled, [row for row in layers if row < styled.num_ws] or layers)
    return replace(
        direction, vector=vector.to(model.device), in_z=in_z, layers=layers, model=model.fingerprint
    )
