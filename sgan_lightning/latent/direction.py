"""A direction in a latent space, and its file."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import StyleGenerator
from sgan_lightning.latent.archive import (
    belongs_to,
    check_finite,
    find_array,
    note_other_model,
    only_array,
    read_archive,
    write_archive,
)
from sgan_lightning.latent.latents import W_KEYS
from sgan_lightning.models import Model
from sgan_lightning.models.layers import rows_of
from sgan_lightning.models.limits import damage_reported


@dataclass(frozen=True, eq=False, kw_only=True)
class Direction:
    """In W or W+, or in Z if the model has no W. Its length is one step of an edit."""

    name: str
    vector: Tensor = field(repr=False)  # [w_dim], [num_ws, w_dim] or [z_dim]
    layers: list[int] | None = None  # the rows of ws that an edit moves by default; None is all
    model: str  # its fingerprint
    about: dict[str, Any] = field(default_factory=dict)  # how it was found

    def save(self, path: str | Path) -> Path:
        record = {"name": self.name, "layers": self.layers, "model": self.model, "about": self.about}
        return write_archive(path, {"direction": self.vector}, record)


def opened_direction(direction: Direction | str | Path, model: Model) -> Direction:
    if not isinstance(direction, Direction):
        return load_direction(direction, model)
    if belongs_to(model, direction.model):
        return direction
    return _fitted(model, direction, f"The direction '{direction.name}'")


def load_direction(path: str | Path, model: Model) -> Direction:
    """Ours or another program's. It must have the shape that this model takes."""
    path = user_path(path)
    tensors, record = read_archive(path)
    vector = find_array(tensors, ["direction"] if record else ["direction", "boundary", *W_KEYS])
    if vector is None and (record or (vector := only_array(tensors)) is None):
        raise UserError(f"{path} holds no direction. `sgan directions` finds them.")
    assert vector is not None
    check_finite(vector, path)
    with damage_reported(path):
        direction = Direction(
            name=str(record.get("name", path.stem)),
            vector=vector,
            layers=record.get("layers"),
            model=record.get("model", model.fingerprint),
            about=dict(record.get("about", {})),
        )
        return _fitted(model, direction, path)


def _fitted(model: Model, direction: Direction, what: object) -> Direction:
    generator, vector = model.generator, direction.vector.squeeze()
    shapes = [[generator.z_dim]]
    if isinstance(generator, StyleGenerator):
        shapes = [[generator.w_dim], [generator.num_ws, generator.w_dim]]
    if vector.ndim == 2 and len(vector) and (vector == vector[0]).all():
        vector = vector[0]
    if list(vector.shape) not in shapes:
        raise UserError(
            f"{what} does not fit this model: its shape is {list(direction.vector.shape)}, "
            f"and one direction here is {' or '.join(map(str, shapes))}."
        )
    if not belongs_to(model, direction.model):
        note_other_model("a direction", direction.model, model.fingerprint)
    layers = direction.layers
    if layers:
        styled = model.style_generator("a choice of layers")
        layers = rows_of(styled, [row for row in layers if row < styled.num_ws] or layers)
    return replace(direction, vector=vector.to(model.device), layers=layers, model=model.fingerprint)
