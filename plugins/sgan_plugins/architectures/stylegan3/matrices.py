"""The filtered nonlinearity as Dᵀσ(Ux), where U and D both expand a coarse grid to the fine one."""

import json
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor


class Separable(NamedTuple):
    """The linear map x ↦ Σᵣ Vᵣ x Hᵣᵀ. Each matrix is banded, float64 and on the CPU."""

    vertical: Tensor  # [terms, fine height, height]
    horizontal: Tensor  # [terms, fine width, width]


@dataclass(frozen=True)
class Design:
    """The fields of a `FilteredLeakyReLU`, read back from its description."""

    up_filter: list
    down_filter: list
    up: int
    down: int
    padding: list[int]
    gain: float
    slope: float
    clamp: float | None

    @staticmethod
    @cache
    def read(description: str) -> "Design":
        return Design(**json.loads(description))

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The clamp, moved before the leaky ReLU."""
        return None if self.clamp is None else (-self.clamp / self.slope, self.clamp)

    def grids(self, size: tuple[int, ...]) -> list[tuple[int, int]]:
        """The fine grid's length and the output's, down and then across, for an input of `size`."""
        left, right, top, bottom = self.padding
        fine = [
            side * self.up + padding - taps + 1
            for side, padding, taps in zip(
                size, (top + bottom, left + right), _taps(self.up_filter), strict=True
            )
        ]
        return [
            (side, (side - taps) // self.down + 1)
            for side, taps in zip(fine, _taps(self.down_filter), strict=True)
        ]

    def matrices(self, size: tuple[int, ...], dtype: torch.dtype) -> tuple[Separable, Separable]:
        """U and D. The leaky ReLU commutes with a gain, so that is part of U."""
        tolerance = 1e-14 if dtype == torch.float64 else 1e-5
        up_terms, down_terms = (
            separable_terms(torch.tensor(f, dtype=torch.float64, device="cpu"), tolerance)
            for f in (self.up_filter, self.down_filter)
        )
        left, _, top, _ = self.padding
        ups, downs = [], []
        for side, (fine, coarse), before, up_filters, down_filters in zip(
            size, self.grids(size), (top, left), up_terms, down_terms, strict=True
        ):
            ups.append(stamps(up_filters, side, fine, self.up, before - up_filters.shape[1] + 1))
            downs.append(stamps(down_filters.flip(1), coarse, fine, self.down, 0))
        return Separable(ups[0] * (self.up**2 * self.gain), ups[1]), Separable(*downs)


def _taps(f: list) -> tuple[int, int]:
    return len(f), len(f[0] if isinstance(f[0], list) else f)


def separable_terms(f: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """Vertical and horizontal filters, [terms, taps], whose outer products sum to f. A jinc needs few."""
    if f.ndim == 1:
        return f[None], f[None]
    vertical, weights, horizontal = torch.linalg.svd(f, full_matrices=False)
    kept = weights > tolerance * weights[0]
    return (vertical * weights).T[kept], horizontal[kept]


def stamps(filters: Tensor, coarse: int, fine: int, stride: int, offset: int) -> Tensor:
    """[terms, fine, coarse]: column j holds a filter from row j · stride + offset on, as far as it fits."""
    rows, columns = (torch.arange(size, device=filters.device) for size in (fine, coarse))
    tap = rows[:, None] - (columns * stride + offset)
    return filters[:, tap.clamp(0, filters.shape[1] - 1)] * ((tap >= 0) & (tap < filters.shape[1]))
