"""Cuts the filtered nonlinearity's matrices into the blocks that its Triton kernel takes, and launches it."""

import math
from functools import cache, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
from torch import Tensor

from sgan_plugins.architectures.stylegan3.banded import Design
from sgan_plugins.architectures.stylegan3.kernel import many_planes, one_plane, relayout

# Fine samples under a tile. Through the usual 12 taps they come from 32 coarse ones, which fills a block.
SPAN = 52
SMALLEST_BLOCK = 32  # with 16, Triton 3.6 compiles wrong code for Hopper
PLANES = 16  # that one program of `many_planes` goes through


def launch(
    x: Tensor, description: str, v: Tensor | None = None, backward: bool = False, *, loop: bool = True
) -> Tensor:
    """Compute Dᵀσ(Ux), or with `v` its linearisation, as `banded.py` does."""
    rows, columns = _tilings(description, x.shape[2:], x.dtype, x.device, backward)
    design = Design.read(description)
    x = relayout(x, torch.contiguous_format)
    y = x.new_empty(*x.shape[:2], rows.size, columns.size)
    planes, tiles = x.shape[:2].numel(), (len(rows.target.starts), len(columns.target.starts))
    arguments = (
        *_operand(x, rows.up, columns.up),
        *_operand(x if v is None else relayout(v, torch.contiguous_format), rows.source, columns.source),
        *_operand(y, rows.target, columns.target),
        *(*tiles, rows.tile, columns.tile, design.slope, *(design.bounds or (-math.inf, math.inf))),
    )
    constants = rows.target.values.shape[2], columns.target.values.shape[2], v is not None
    separable = all(blocks.values.shape[1] == 1 for blocks in (rows.up, rows.source, rows.target))
    if loop and separable and x.dtype != torch.float32:
        programs = triton.cdiv(planes, PLANES) * math.prod(tiles)
        many_planes[(programs,)](*arguments, planes, *constants, PLANES, num_stages=1)
    else:
        exact = "ieee" if torch.version.hip else "tf32x3"  # ROCm lacks the second, which is quicker
        precision = exact if x.dtype == torch.float32 else None
        one_plane[(planes * math.prod(tiles),)](*arguments, *constants, precision)
    return relayout(y, torch.channels_last)


launch_without_loop = partial(launch, loop=False)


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


@cache  # never evicted, since a CUDA graph may point at the blocks
def _tilings(
    description: str, size: torch.Size, dtype: torch.dtype, device: torch.device, backward: bool
) -> list[Tiling]:
    like = torch.empty(0, dtype=dtype, device=device)
    axes = zip(*Design.read(description).matrices(size, dtype), strict=True)
    return [Tiling(up, down, up, like) if backward else Tiling(up, up, down, like) for up, down in axes]


def _operand(planes: Tensor, rows: Blocks, columns: Blocks) -> tuple[object, ...]:
    _, terms, _, height = rows.values.shape
    return planes, *planes.shape[2:], *rows, *columns, terms, height, columns.values.shape[3]


def _extent(used: Tensor) -> slice:
    indices = used.nonzero().flatten().tolist() or [0]
    return slice(indices[0], indices[-1] + 1)


def _windows(reached: Tensor, tile: int) -> list[slice]:
    """Find the fine samples under each run of `tile` coarse ones."""
    return [_extent(part.any(1)) for part in reached.split(tile, 1)]


def _widest(windows: list[slice]) -> int:
    return max(window.stop - window.start for window in windows)


def _cut(matrix: Tensor, rows: list[slice], columns: list[slice], like: Tensor) -> Blocks:
    height, width = (max(triton.next_power_of_2(_widest(each)), SMALLEST_BLOCK) for each in (rows, columns))
    blocks = [matrix[:, down, across] for down, across in zip(rows, columns, strict=True)]
    padded = [F.pad(block, (0, width - block.shape[2], 0, height - block.shape[1])) for block in blocks]
    starts = torch.tensor([window.start for window in columns], dtype=torch.int32, device=like.device)
    return Blocks(torch.stack(padded).to(like).contiguous(), starts)
