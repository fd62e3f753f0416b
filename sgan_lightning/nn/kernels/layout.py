# Triton's language has no types for arguments but `constexpr`.
# mypy: allow-untyped-defs
"""Moves images between channels-last and planar memory in tiles, which `Tensor.contiguous` does not."""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 64


@triton.jit
def kernel(x, y, rows: tl.constexpr, columns: tl.constexpr, TILE: tl.constexpr):
    across = (columns + TILE - 1) // TILE
    row = tl.program_id(0) // across * TILE + tl.arange(0, TILE)[:, None]
    column = tl.program_id(0) % across * TILE + tl.arange(0, TILE)[None, :]
    start, inside = tl.program_id(1).to(tl.int64) * rows * columns, (row < rows) & (column < columns)
    tl.store(y + start + (column * rows + row), tl.load(x + start + (row * columns + column), inside), inside)


def relayout(x: Tensor, layout: torch.memory_format) -> Tensor:
    """`x.contiguous(memory_format=layout)`, for use within a launcher."""
    planar = layout == torch.contiguous_format
    other = torch.channels_last if planar else torch.contiguous_format
    if x.is_contiguous(memory_format=layout) or not x.is_contiguous(memory_format=other):
        return x.contiguous(memory_format=layout)
    y, sizes = torch.empty_like(x, memory_format=layout), (x.shape[2] * x.shape[3], x.shape[1])
    rows, columns = sizes if planar else sizes[::-1]
    kernel[triton.cdiv(rows, TILE) * triton.cdiv(columns, TILE), len(x)](
        x, y, rows, columns, TILE, num_warps=8
    )
    return y
