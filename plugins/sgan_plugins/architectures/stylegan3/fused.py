"""Cuts the filtered nonlinearity's matrices into the blocks that its Triton kernel takes, and launches it."""

import math
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
from torch import Tensor

from sgan_plugins.architectures.stylegan3.kernel import kernel
from sgan_plugins.architectures.stylegan3.matrices import Design

# Fine samples under a tile. Through the usual 12 taps they come from 32 coarse ones, which fills a block.
SPAN = 52
SMALLEST_BLOCK = 32  # with 16, Triton 3.6 compiles wrong code for Hopper


def activate(x: Tensor, description: str) -> Tensor:
    return _plan(description, x.shape[2:], x.dtype, x.device).activate(x)


def linearized(x: Tensor, description: str, v: Tensor, backward: bool) -> Tensor:
    return _plan(description, x.shape[2:], x.dtype, x.device).linearized(x, v, backward)


class Blocks(NamedTuple):
    """A banded matrix along one axis, cut into a dense block for each tile."""

    values: Tensor  # [tiles, terms, fine, coarse], filled up with zeros to powers of two
    starts: Tensor  # [tiles], the coarse sample of each block's first column


class Tiling:
    """The blocks that one axis needs for targetᵀ(σ′(up x) · source v)."""

    def __init__(self, up: Tensor, source: Tensor, target: Tensor, like: Tensor) -> None:
        reached = target.any(0)
        self.size = reached.shape[1]
        self.tile = next((tile for tile in range(32, 1, -1) if _widest(_windows(reached, tile)) <= SPAN), 1)
        rows = _windows(reached, self.tile)
        self.up, self.source = (
            _cut(matrix, rows, [_extent(matrix[:, window].any(0).any(0)) for window in rows], like)
            for matrix in (up, source)
        )
        tiles = [slice(start, start + self.tile) for start in range(0, self.size, self.tile)]
        self.target = _cut(target, rows, tiles, like)


class FusedPlan:
    """Dᵀσ(Ux) and its linearisation, for one size of input."""

    def __init__(self, description: str, size: torch.Size, dtype: torch.dtype, device: torch.device) -> None:
        design, like = Design.read(description), torch.empty(0, dtype=dtype, device=device)
        up, down = design.matrices(size, dtype)
        self.forward = [Tiling(u, u, d, like) for u, d in zip(up, down, strict=True)]
        self.backward = [Tiling(u, d, u, like) for u, d in zip(up, down, strict=True)]
        self.slope, self.bounds = design.slope, design.bounds or (-math.inf, math.inf)

    def activate(self, x: Tensor) -> Tensor:
        return self._launch(x, None, *self.forward)

    def linearized(self, x: Tensor, v: Tensor, backward: bool) -> Tensor:
        return self._launch(x, v, *(self.backward if backward else self.forward))

    def _launch(self, x: Tensor, v: Tensor | None, rows: Tiling, columns: Tiling) -> Tensor:
        x = x.contiguous()  # a program reads one plane
        y = x.new_empty(*x.shape[:2], rows.size, columns.size)
        tiles = len(rows.target.starts), len(columns.target.starts)
        with torch.cuda.device_of(x):
            kernel[(math.prod((*x.shape[:2], *tiles)),)](
                *_operand(x, rows.up, columns.up),
                *_operand(x if v is None else v.contiguous(), rows.source, columns.source),
                *_operand(y, rows.target, columns.target),
                *tiles,
                rows.tile,
                columns.tile,
                self.slope,
                *self.bounds,
                FINE_ROWS=rows.target.values.shape[2],
                FINE_COLUMNS=columns.target.values.shape[2],
                LINEARIZED=v is not None,
                PRECISION="tf32x3" if x.dtype == torch.float32 else None,  # as exact as float32
            )
        return y.contiguous(memory_format=torch.channels_last)


_plan = cache(FusedPlan)  # never evicted, since a CUDA graph may point at its tables


def _operand(planes: Tensor, rows: Blocks, columns: Blocks) -> tuple[object, ...]:
    _, terms, _, height = rows.values.shape
    return planes, *planes.shape[2:], *rows, *columns, terms, height, columns.values.shape[3]


def _extent(used: Tensor) -> slice:
    places = used.nonzero().flatten().tolist() or [0]
    return slice(places[0], places[-1] + 1)


def _windows(reached: Tensor, tile: int) -> list[slice]:
    """The fine samples under each run of `tile` coarse ones."""
    return [_extent(part.any(1)) for part in reached.split(tile, 1)]


def _widest(windows: list[slice]) -> int:
    return max(window.stop - window.start for window in windows)


def _cut(matrix: Tensor, rows: list[slice], columns: list[slice], like: Tensor) -> Blocks:
    height, width = (max(triton.next_power_of_2(_widest(each)), SMALLEST_BLOCK) for each in (rows, columns))
    blocks = [matrix[:, down, across] for down, across in zip(rows, columns, strict=True)]
    padded = [F.pad(block, (0, width - block.shape[2], 0, height - block.shape[1])) for block in blocks]
    starts = torch.tensor([window.start for window in columns], dtype=torch.int32, device=like.device)
    return Blocks(torch.stack(padded).to(like).contiguous(), starts)
