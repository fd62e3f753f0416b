"""Noise chosen layer by layer, or image by image."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias, cast, get_args

import torch
from torch import Tensor

from sgan_lightning.errors import UserError, suggest
from sgan_lightning.interfaces import Generator, Noise, StyleGenerator
from sgan_lightning.models.layers import rows_of

NoiseMaps: TypeAlias = Mapping[str, Tensor]  # [N, 1, H, W] by the name of the buffer that each stands in for


def parse_noise(generator: Generator, noise: str) -> Noise | dict[str, Noise]:
    """One mode for every layer, or one for each noise buffer.

    In `none,fine=random` later entries win, and layers that no entry names keep `const`.
    """
    if "=" not in noise:
        return _mode(noise)
    if not isinstance(generator, StyleGenerator) or not generator.noise_rows:
        raise UserError("This model's layers have no noise to choose one by one. Give const, random or none.")
    by_row: dict[int, Noise] = {}
    for entry in noise.split(","):
        layers, _, mode = entry.rpartition("=")
        rows = rows_of(generator, layers or "all")
        if not set(rows) & set(noisy := generator.noise_rows.values()):
            raise UserError(f"The layers '{layers}' have no noise. It is in {min(noisy)}-{max(noisy)}.")
        by_row |= dict.fromkeys(rows, _mode(mode.strip()))
    return {name: by_row.get(row, "const") for name, row in generator.noise_rows.items()}


def draw_maps(generator: StyleGenerator, modes: Mapping[str, Noise], count: int) -> NoiseMaps:
    """For the layers whose noise is not constant. Every layer draws, so one's mode changes no other."""
    maps = {}
    for name, mode in modes.items():
        const = generator.get_buffer(name)
        drawn = torch.randn(count, 1, *const.shape, device=const.device, dtype=const.dtype)
        if mode != "const":
            maps[name] = drawn if mode == "random" else torch.zeros_like(drawn)
    return maps


@contextmanager
def using_maps(generator: StyleGenerator, maps: NoiseMaps) -> Iterator[None]:
    """Within the block, `maps` are the generator's constant noise. Gradients reach them."""

    def assign(values: NoiseMaps) -> None:
        for name, value in values.items():
            owner, _, buffer = name.rpartition(".")
            generator.get_submodule(owner).register_buffer(buffer, value)

    before = {name: generator.get_buffer(name) for name in maps}
    assign(maps)
    try:
        yield
    finally:
        assign(before)


def _mode(text: str) -> Noise:
    if text not in get_args(Noise):
        raise UserError(f"There is no noise mode '{text}'. {suggest(text, get_args(Noise))}")
    return cast(Noise, text)
