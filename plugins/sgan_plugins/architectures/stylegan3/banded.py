"""The filtered nonlinearity as products with banded matrices: Dᵀσ(Ux).

U and D both expand a coarse grid to the fine one. That grid is never whole in memory: it is made and
consumed in strips that stay in the cache.
"""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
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
        """Return the clamp's limits as they would be before the leaky ReLU."""
        return None if self.clamp is None else (-self.clamp / self.slope, self.clamp)

    def grids(self, size: tuple[int, ...]) -> list[tuple[int, int]]:
        """Return the fine grid's length and the output's, down and then across, for an input of `size`."""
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
        """Build U and D. The leaky ReLU commutes with a gain, so that is part of U."""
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
    """Find vertical and horizontal filters [terms, taps] whose outer products sum to f."""
    if f.ndim == 1:
        return f[None], f[None]
    vertical, weights, horizontal = torch.linalg.svd(f, full_matrices=False)
    kept = weights > tolerance * weights[0]
    return (vertical * weights).T[kept], horizontal[kept]


def stamps(filters: Tensor, coarse: int, fine: int, stride: int, offset: int) -> Tensor:
    """Build matrices [terms, fine, coarse] whose column j holds a filter from row j · stride + offset on."""
    rows, columns = (torch.arange(size, device=filters.device) for size in (fine, coarse))
    tap = rows[:, None] - (columns * stride + offset)
    return filters[:, tap.clamp(0, filters.shape[1] - 1)] * ((tap >= 0) & (tap < filters.shape[1]))


# Rows in a strip, and values in the half-resampled planes that are worked on together. A CPU wants little
# arithmetic and its cache; other devices want few launches.
CPU_BLOCKING = 12, 2**20
OTHER_BLOCKING = 128, 2**26
LEAST_PLANES = 8  # fewer would make the copies between the two axes slow


def activate(x: Tensor, description: str) -> Tensor:
    """Compute Dᵀσ(Ux). The result is channels-last."""
    plan = _plan(description, x.shape[2:], x.dtype, x.device)
    y = _empty(x, plan.down)
    for part in plan.parts(x):
        plan.down.collect(map(plan.leaky_relu, plan.up.spread(x[part])), y[part])
    return y


def linearized(x: Tensor, description: str, v: Tensor, backward: bool) -> Tensor:
    """Compute Dᵀ(σ′(Ux) · Uv), or with `backward` Uᵀ(σ′(Ux) · Dv). The result is channels-last.

    Making Ux again spares keeping it, at over four times x's size.
    """
    plan = _plan(description, x.shape[2:], x.dtype, x.device)
    source, target = (plan.down, plan.up) if backward else (plan.up, plan.down)
    y = _empty(x, target)
    for part in plan.parts(x):
        target.collect(map(plan.gate, source.spread(v[part]), plan.up.spread(x[part])), y[part])
    return y


class Tile(NamedTuple):
    """Some consecutive rows of a banded matrix, without the zeros on either side of them."""

    rows: slice
    columns: slice
    block: Tensor
    transposed: Tensor


def tiles(matrix: Tensor, height: int, like: Tensor) -> list[Tile]:
    found = []
    for start in range(0, len(matrix), height):
        rows = slice(start, start + height)
        used = matrix[rows].any(0).nonzero().flatten().tolist() or [0]
        columns = slice(used[0], used[-1] + 1)
        block = matrix[rows, columns].to(like.dtype).to(like.device)  # MPS must never see float64
        found.append(Tile(rows, columns, block.contiguous(), block.T.contiguous()))
    return found


class Expansion:
    """A map from the coarse grid to the fine one, and its adjoint.

    Planes go last in memory, so that each tile is one wide product for all of them.

    Args:
        matrices: The banded matrices of the map.
        strip: How many rows of the fine grid are made at once.
        like: A tensor of the type and device to work in.
    """

    def __init__(self, matrices: Separable, strip: int, like: Tensor) -> None:
        vertical, horizontal = matrices
        self.terms, self.fine_width, self.width = horizontal.shape
        self.height = vertical.shape[2]
        # Interleaving the terms keeps both matrices banded, and lets a product sum over them.
        self.vertical = tiles(vertical.permute(1, 2, 0).flatten(1), strip, like)
        self.horizontal = tiles(horizontal.transpose(0, 1).flatten(0, 1), strip * self.terms, like)

    def spread(self, x: Tensor) -> Iterator[Tensor]:
        """Expand [N, C, height, width] to the fine grid's strips, each [rows, fine width · N · C]."""
        columns = x.permute(3, 2, 0, 1).contiguous().view(self.width, -1)
        wide = x.new_empty(self.fine_width * self.terms, columns.shape[1])
        for tile in self.horizontal:
            torch.mm(tile.block, columns[tile.columns], out=wide[tile.rows])
        rows = self._swap_axes(wide, self.fine_width, self.height)
        return (torch.mm(tile.block, rows[tile.columns]) for tile in self.vertical)

    def collect(self, strips: Iterable[Tensor], out: Tensor) -> None:
        """Write the adjoint of `spread` to `out`, [N, C, height, width]."""
        count, channels = out.shape[:2]
        rows = out.new_zeros(self.height * self.terms, self.fine_width * count * channels)
        for tile, strip in zip(self.vertical, strips, strict=True):
            rows[tile.columns].addmm_(tile.transposed, strip)
        wide = self._swap_axes(rows, self.height, self.fine_width)
        columns = out.new_zeros(self.width, wide.shape[1])
        for tile in self.horizontal:
            columns[tile.columns].addmm_(tile.transposed, wide[tile.rows])
        out.copy_(columns.view(self.width, self.height, count, channels).permute(2, 3, 1, 0))

    def _swap_axes(self, x: Tensor, first: int, second: int) -> Tensor:
        swapped = x.view(first, self.terms, second, -1).transpose(0, 2)
        return swapped.contiguous().view(second * self.terms, -1)


class BandedPlan:
    """The maps U and D and the nonlinearity σ, for one size of input."""

    def __init__(self, description: str, size: torch.Size, dtype: torch.dtype, device: torch.device) -> None:
        design, like = Design.read(description), torch.empty(0, dtype=dtype, device=device)
        up, down = design.matrices(size, dtype)
        strip, values = CPU_BLOCKING if like.is_cpu else OTHER_BLOCKING
        self.up, self.down = Expansion(up, strip, like), Expansion(down, strip, like)
        self.slope, self.bounds = design.slope, design.bounds
        per_plane = self.down.height * self.down.terms * self.down.fine_width
        self.planes = math.ceil(values / per_plane / LEAST_PLANES) * LEAST_PLANES

    def leaky_relu(self, strip: Tensor) -> Tensor:
        return F.leaky_relu_(strip.clamp_(*self.bounds) if self.bounds else strip, self.slope)

    def gate(self, strip: Tensor, at: Tensor) -> Tensor:
        if self.bounds:
            torch.ops.aten.hardtanh_backward.grad_input(strip, at, *self.bounds, grad_input=strip)
        return torch.ops.aten.leaky_relu_backward.grad_input(strip, at, self.slope, False, grad_input=strip)

    def parts(self, x: Tensor) -> Iterator[tuple[slice, slice]]:
        """Cut x into parts that fit the cache: several whole images, or some channels of one."""
        count, channels = x.shape[:2]
        images, planes = _evenly(count, max(self.planes // channels, 1)), _evenly(channels, self.planes)
        for image, plane in product(range(0, count, images), range(0, channels, planes)):
            yield slice(image, image + images), slice(plane, plane + planes)


_plan = cache(BandedPlan)  # never evicted, since a CUDA graph may point at its tables


def _evenly(total: int, most: int) -> int:
    """Return the size of the fewest equal parts that hold at most `most` each."""
    return math.ceil(total / math.ceil(total / most))


def _empty(x: Tensor, grid: Expansion) -> Tensor:
    shape = *x.shape[:2], grid.height, grid.width
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
