"""The state dicts in a file, wherever its author nested them and whatever prefix their names have."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import utf8_name
from sgan_lightning.models.limits import MAX_TENSORS, damage_reported
from sgan_lightning.models.native import HEADER
from sgan_lightning.models.pickles import PickledModule, read_pickle
from sgan_lightning.models.pickles.containers import is_safetensors
from sgan_lightning.models.pickles.modules import MAX_NAME

State = dict[str, Tensor]
MAX_DEPTH = 3  # of dicts within dicts
_AVERAGE = re.compile(r"(?<![a-z])ema(?![a-z])|average", re.IGNORECASE)


def read_tensors(path: Path) -> State:
    """Every named tensor in another project's pickle, `torch.save` or safetensors file, by dotted path."""
    with damage_reported(path):
        if is_safetensors(path):
            with utf8_name(path) as alias, safe_open(alias, "pt") as file:
                keys = [] if HEADER in (file.metadata() or {}) else file.keys()
                return {key: file.get_tensor(key) for key in keys}
        tensors = {}
        for count, (name, value) in enumerate(_walk(read_pickle(path), "", MAX_DEPTH)):
            if count > 10 * MAX_TENSORS:
                raise ValueError("it has absurdly many entries")
            if isinstance(value, Tensor):
                tensors[name] = value
        return tensors


def _walk(content: Any, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if module := PickledModule.of(content):
        content = module.state_dict()
    if isinstance(content, dict) and depth:
        for key, value in content.items():
            named = isinstance(key, str) and len(key) < MAX_NAME  # an optimiser's state goes by number
            yield (prefix + key, value) if named else ("", None)
            if named:
                yield from _walk(value, f"{prefix}{key}.", depth - 1)


def _networks_with(tensors: State, name: str) -> dict[str, State]:
    """By their prefix, the state dicts that hold a tensor called `name`."""
    prefixes = [key.removesuffix(name) for key in tensors if key == name or key.endswith(f".{name}")]
    if len(prefixes) > 100:
        raise ValueError("it holds absurdly many networks")
    return {
        prefix: {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
        for prefix in prefixes
    }


def generators_with(tensors: State, name: str) -> tuple[State | None, State | None]:
    """The generator to sample from, and the one that was trained if the first is its average."""
    # A backbone is one part of a larger generator, as in EG3D.
    found = {key: state for key, state in _networks_with(tensors, name).items() if "backbone." not in key}
    averages = [prefix for prefix in found if _AVERAGE.search(prefix)]
    others = [prefix for prefix in found if prefix not in averages]
    if len(chosen := averages or others) > 1:
        raise UserError(
            f"The file holds several generators, under {chosen[0]!r:.60} and {chosen[1]!r:.60}, and does "
            "not say which to draw from. Save that one's state dict alone."
        )
    trained = found[others[0]] if averages and len(others) == 1 else None
    return found[chosen[0]] if chosen else None, trained


def discriminator_with(tensors: State, name: str) -> State | None:
    found = _networks_with(tensors, name)
    return next(iter(found.values())) if len(found) == 1 else None
