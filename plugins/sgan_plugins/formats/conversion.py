"""What the converters share: licence notes, and settings inferred from the names and shapes of weights."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple
from typing import TypeVar

import torch
from torch import Tensor

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, SavedNetwork, Stage
from sgan_lightning.models.foreign import unstated

NVIDIA = unstated("NVIDIA's code", "for non-commercial use only")
ROSINALITY = unstated("rosinality's code", "for non-commercial use only where they derive from NVIDIA's")

State = dict[str, Tensor]
T = TypeVar("T")


def grown_to(stage: Stage) -> State:
    """Return the entry of a `Growable`'s state dict that puts it at this stage."""
    return {"_extra_state": torch.tensor(astuple(stage), dtype=torch.float64)}


def channel_settings(widths: dict[int, int]) -> dict[str, int]:
    """Infer `channel_base` and `channel_max` from the channels at each resolution."""
    base = max(resolution * channels for resolution, channels in widths.items())
    most = max(widths.values())
    if any(min(base // resolution, most) != channels for resolution, channels in widths.items()):
        raise UserError(f"The model's channels do not halve with resolution as the papers' do: {widths}.")
    return {"channel_base": base, "channel_max": most}


def count(pattern: str, names: Iterable[str]) -> int:
    """Count the names that match the pattern."""
    return sum(re.fullmatch(pattern, name) is not None for name in names)


def widths_of(state: State, name: str, axis: int = 0) -> dict[int, int]:
    """Return the channels at each resolution, from the weights `name`, whose braces take the resolution."""
    names = {1 << level: name.format(1 << level) for level in range(16)}
    return {resolution: state[key].shape[axis] for resolution, key in names.items() if key in state}


def renamed(state: State, rules: Mapping[str, str]) -> State:
    """Rename the weights by each rule in turn. A rule is a pattern and its replacement."""

    def rename(name: str) -> str:
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): value for name, value in state.items()}


def optional_discriminator(
    convert: Callable[[T, ImageSpec], SavedNetwork], discriminator: T | None, spec: ImageSpec
) -> SavedNetwork | None:
    """Convert a discriminator. It only helps fine-tuning, so one of another design is just skipped."""
    try:
        return None if discriminator is None else convert(discriminator, spec)
    except (UserError, KeyError) as error:
        cause = error if isinstance(error, UserError) else f"It lacks {error}."
        warn(f"The file's discriminator is passed over. {cause}")
        return None
