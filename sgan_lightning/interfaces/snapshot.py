"""Trained networks as plain data, and the file formats that hold them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from sgan_lightning.interfaces.spec import ImageSpec


@dataclass(frozen=True)
class SavedNetwork:
    """All that is needed to build a network again."""

    name: str  # of its plugin
    settings: dict[str, Any]
    state: dict[str, Tensor]


@dataclass(frozen=True)
class Snapshot:
    """The content of a model file, whatever its format."""

    spec: ImageSpec
    generator: SavedNetwork  # the average: the one to sample from
    training_generator: SavedNetwork | None = None
    discriminator: SavedNetwork | None = None
    about: dict[str, Any] = field(default_factory=dict)  # JSON with no local paths: config, kimg, scores
    exported: bool = False  # for sharing: `native.header_of` then cuts paths out of the generator's settings
    networks: dict[str, SavedNetwork] = field(default_factory=dict)  # any others, such as `encoder`


class Format:
    """A kind of model file. It may be readable, writable or both; reading never runs the file's code."""

    def read(self, path: Path) -> Snapshot | None:
        """Return None for a file of another kind. Raise `UserError` for an unusable one of this kind."""
        return None

    def write(self, snapshot: Snapshot, path: Path) -> None:
        raise NotImplementedError
