"""Annotations that say more of a setting than its type."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from pydantic import PlainValidator, ValidationInfo

from sgan_lightning.interfaces.spec import ImageSpec


@dataclass(frozen=True)
class Derived:
    """Marks a setting, through `Annotated`, whose default is `rule(spec, batch)`.

    After those two, a rule may name `images`, the size of the training set, and `kimg`, the run's length.
    """

    rule: Callable[..., object]

    @property
    def needs(self) -> set[str]:
        return {"images", "kimg"} & set(list(inspect.signature(self.rule).parameters)[2:])

    def knows(self, **facts: float | None) -> bool:
        return all(facts.get(name) is not None for name in self.needs)

    def apply(self, spec: ImageSpec, batch: int, **facts: float | None) -> object:
        return self.rule(spec, batch, **{name: facts[name] for name in self.needs})


class PathText(str):
    """What a `LocalPath` is parsed to while a config's paths are being looked for."""


def _path_text(value: Any, info: ValidationInfo) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path, in quotes if it looks like a number")
    return PathText(os.fspath(value)) if info.context is PathText else os.fspath(value)


# Text that names a local file or folder if one exists, and otherwise something else, such as an address.
LocalPath: TypeAlias = Annotated[str, PlainValidator(_path_text)]
