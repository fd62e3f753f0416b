"""What all the parts of a variant have in common."""

from functools import cached_property
from typing import Any, Self


class Part:
    """Remembers its constructor's keywords, so that a saved one can be built again.

    A class sets `replayable = True` if its work in a phase can be replayed as a CUDA graph: it draws on
    its input's device, reads no tensor on the host, keeps its shapes fixed, and takes whatever changes
    between steps from `device_scalar` or `guarded`. A child class must declare this anew.
    """

    replayable: bool = False
    _keywords: dict[str, Any]

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        part = super().__new__(cls)
        part.__dict__["_keywords"] = {key: value for key, value in keywords.items() if key != "spec"}
        return part

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self._keywords


def declares(part: object, flag: str) -> bool:
    """Say whether a part's own class sets the flag. An inherited flag says nothing of the child's code."""
    return flag in vars(type(part)) and bool(getattr(part, flag))
