"""A direction in a latent space, and its file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.archive import check_model, read_archive, write_archive
from sgan_lightning.models import Model
from sgan_lightning.models.layers import rows_of
from sgan_lightning.models.limits import damage_reported


@dataclass(frozen=True, eq=False, kw_only=True)
class Direction:
    """In W, or in Z if the model has no W. Its length is one step of an edit."""

    name: str
    vector: Tensor = field(repr=False)  # [w_dim] or [z_dim]
    layers: list[int] | None = None  # the rows of ws that an edit moves by default; None is all
    model: str  # its fingerprint
    about: dict[str, Any] = field(default_factory=dict)  # how it was found

    def save(self, path: str | Path) -> Path:
        record = {"name": self.name, "layers": self.layers, "model": self.model, "about": self.about}
        return write_archive(path, {"direction": self.vector}, record)


def opened_direction(direction: Direction | str | Path, model: Model) -> Direction:
    if not isinstance(direction, Direction):
        return load_direction(direction, model)
    check_model(model, direction.model, f"The direction '{direction.name}'")
    return direction


def load_direction(path: str | Path, model: Model) -> Direction:
    """It must have been found for this model."""
    path = user_path(path)
    tensors, record = read_archive(path)
    if "direction" not in tensors:
        raise UserError(f"{path} holds no direction. `sgan directions` finds them.")
    with damage_reported(path):
        check_model(model, record["model"], path)
        layers = record["layers"] and rows_of(model.style_generator("a choice of layers"), record["layers"])
        size = model.style_generator("W").w_dim if model.has_w else model.generator.z_dim
        vector = tensors["direction"].view(size).to(model.device)
        return Direction(
            name=record["name"], vector=vector, layers=layers, model=record["model"], about=record["about"]
        )
