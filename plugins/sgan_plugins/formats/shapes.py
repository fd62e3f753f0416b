"""Settings inferred from the names and shapes of a network's weights."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import astuple

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Stage

State = dict[str, Tensor]


def grown_to(stage: Stage) -> State:
    """A `Growable`'s stage, as an entry of its state dict."""
    return {"_extra_state": torch.tensor(astuple(stage), dtype=torch.float64)}


def channel_settings(widths: dict[int, int]) -> dict[str, int]:
    """`channel_base` and `channel_max` from the channels at each resolution."""
    base = max(resolution * channels for resolution, channels in widths.items())
    most = max(widths.values())
    if any(min(base // resolution, most) != channels for resolution, channels in widths.items()):
        raise UserError(f"The model's channels do not halve with resolution as the papers' do: {widths}.")
    return {"channel_base": base, "channel_max": most}


def count(pattern: str, names: Iterable[str]) -> int:
    return sum(re.fullmatch(pattern, name) is not None for name in names)


def widths_of(state: State, name: str, axis: int = 0) -> dict[int, int]:
    """Channels by resolution, from the weights called `name` with a resolution in its braces."""
    names = {1 << level: name.format(1 << level) for level in range(16)}
    return {resolution: state[key].shape[axis] for resolution, key in names.items() if key in state}


def renamed(state: State, rules: Mapping[str, str]) -> State:
    """Each rule is a pattern and its replacement, applied in turn to every name."""

    def rename(name: str) -> str:
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): value for name, value in state.items()}
