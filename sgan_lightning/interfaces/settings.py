"""Annotations for settings: shares, derived defaults, local paths and Python objects."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from pydantic import Field, PlainValidator, ValidationInfo

from sgan_lightning.interfaces.spec import ImageSpec

Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]  # also a probability


@dataclass(frozen=True)
class Derived:
    """Marks a setting, through `Annotated`, whose default is `rule(spec, batch)`.

    After those two, a rule may name `images` (the size of the training set), `kimg` (the run's length)
    and `device` (the `torch.device` that it trains on).
    """

    rule: Callable[..., object]

    @property
    def needs(self) -> set[str]:
        return {"images", "kimg", "device"} & set(list(inspect.signature(self.rule).parameters)[2:])

    def knows(self, **facts: object) -> bool:
        return all(facts.get(name) is not None for name in self.needs)

    def apply(self, spec: ImageSpec, batch: int, **facts: object) -> object:
        return self.rule(spec, batch, **{name: facts[name] for name in self.needs})


class InMemorySource(str):
    """A Python object given as `data.source`. Files and logs get only the text, which names its class."""

    __slots__ = ("value",)
    value: object

    @classmethod
    def of(cls, value: object) -> "InMemorySource":
        held = cls(f"<Python: {type(value).__name__}>")
        held.value = value
        return held

    @staticmethod
    def was(text: str) -> bool:
        return text.startswith("<Python: ") and text.endswith(">")

    def __deepcopy__(self, memo: object) -> "InMemorySource":
        return self


class PathText(str):
    """What a `LocalPath` is parsed to while a config's paths are being looked for."""


def _path_text(value: Any, info: ValidationInfo) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path, in quotes if it looks like a number")
    text: str = os.fspath(value)
    return PathText(text) if info.context is PathText else text


# Text that names a local file or folder if one exists, and otherwise something else, such as an address.
LocalPath: TypeAlias = Annotated[str, PlainValidator(_path_text)]
