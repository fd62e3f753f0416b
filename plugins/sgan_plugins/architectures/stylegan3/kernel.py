# Triton's language has no types for arguments but `constexpr`, and these are clearer in rows.
# mypy: allow-untyped-defs
# fmt: off
"""The filtered nonlinearity in Triton, which never writes the fine grid to memory.

A program expands a patch of the input to the fine grid, applies σ and collects one tile of the result, all
by small dense products that tensor cores can take. Each of x, v and y comes with the blocks of its matrices.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _block(values, index, FINE: tl.constexpr, COARSE: tl.constexpr):
    rows = index * FINE + tl.arange(0, FINE)
    return tl.load(values + rows[:, None] * COARSE + tl.arange(0, COARSE)[None, :])


@triton.jit
def _window(top, left, tall, wide, height, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Return a rectangle's offsets within a plane, and which of them to use."""
    rows, columns = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLUMNS)[None, :]
    inside = (rows < tl.minimum(top + tall, height)) & (columns < tl.minimum(left + wide, width))
    return rows * width + columns, inside


@triton.jit
def _expand(left, patch, right, fine, PRECISION: tl.constexpr):
    """Upsample a patch and add it to the fine grid: fine + V patch Hᵀ."""
    tall = tl.dot(left, patch, input_precision=PRECISION).to(patch.dtype)
    return tl.dot(tall, tl.trans(right), fine, input_precision=PRECISION)


@triton.jit
def _collect(left, fine, right, tile, PRECISION: tl.constexpr):
    """Downsample the fine grid and add it to a tile: tile + Vᵀ fine H."""
    narrow = tl.dot(fine, right, input_precision=PRECISION).to(fine.dtype)
    return tl.dot(tl.trans(left), narrow, tile, input_precision=PRECISION)


@triton.jit
def _activate(fine, slope, low, high):
    fine = tl.clamp(fine, low, high, propagate_nan=tl.PropagateNan.ALL)  # so that a divergence is noticed
    return tl.maximum(fine, fine * slope)


@triton.jit
def _derivative(fine, slope, low, high):
    return tl.where((fine <= low) | (fine >= high), 0.0, tl.where(fine > 0, 1.0, slope))


@triton.jit
def _expand_terms(
    planes, height, width, vertical, tops, horizontal, lefts,
    TERMS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    plane, down, across, FINE_ROWS: tl.constexpr, FINE_COLUMNS: tl.constexpr, PRECISION: tl.constexpr,
):
    """Compute Σᵣ Vᵣ x Hᵣᵀ under one tile, in float32."""
    top, start = tl.load(tops + down), tl.load(lefts + across)
    offsets, inside = _window(top, start, height, width, height, width, ROWS, COLUMNS)
    patch = tl.load(planes + plane * height * width + offsets, inside, other=0)
    fine = tl.full((FINE_ROWS, FINE_COLUMNS), 0, tl.float32)
    for term in tl.static_range(TERMS):
        left = _block(vertical, down * TERMS + term, FINE_ROWS, ROWS)
        right = _block(horizontal, across * TERMS + term, FINE_COLUMNS, COLUMNS)
        fine = _expand(left, patch, right, fine, PRECISION)
    return fine


@triton.jit
def one_plane(
    x, x_height, x_width, x_vertical, x_tops, x_horizontal, x_lefts,
    X_TERMS: tl.constexpr, X_ROWS: tl.constexpr, X_COLUMNS: tl.constexpr,
    v, v_height, v_width, v_vertical, v_tops, v_horizontal, v_lefts,
    V_TERMS: tl.constexpr, V_ROWS: tl.constexpr, V_COLUMNS: tl.constexpr,
    y, height, width, vertical, tops, horizontal, lefts,
    TERMS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    tiles_down, tiles_across, tile_height, tile_width, slope, low, high,
    FINE_ROWS: tl.constexpr, FINE_COLUMNS: tl.constexpr, LINEARIZED: tl.constexpr, PRECISION: tl.constexpr,
):
    """Make one tile of one plane, in any type and with any number of terms."""
    program = tl.program_id(0)
    across, down = program % tiles_across, program // tiles_across % tiles_down
    plane = (program // (tiles_across * tiles_down)).to(tl.int64)  # a batch may hold more than 2³¹ values
    fine = _expand_terms(
        x, x_height, x_width, x_vertical, x_tops, x_horizontal, x_lefts, X_TERMS, X_ROWS, X_COLUMNS,
        plane, down, across, FINE_ROWS, FINE_COLUMNS, PRECISION,
    )
    if LINEARIZED:
        fine = _derivative(fine, slope, low, high) * _expand_terms(
            v, v_height, v_width, v_vertical, v_tops, v_horizontal, v_lefts, V_TERMS, V_ROWS, V_COLUMNS,
            plane, down, across, FINE_ROWS, FINE_COLUMNS, PRECISION,
        )
    else:
        fine = _activate(fine, slope, low, high)
    fine = fine.to(y.dtype.element_ty)
    tile = tl.full((ROWS, COLUMNS), 0, tl.float32)
    for term in tl.static_range(TERMS):
        left = _block(vertical, down * TERMS + term, FINE_ROWS, ROWS)
        right = _block(horizontal, across * TERMS + term, FINE_COLUMNS, COLUMNS)
        tile = _collect(left, fine, right, tile, PRECISION)
    top, start = tl.load(tops + down), tl.load(lefts + across)
    offsets, own = _window(top, start, tile_height, tile_width, height, width, ROWS, COLUMNS)
    tl.store(y + plane * height * width + offsets, tile.to(fine.dtype), own)


@triton.jit(do_not_specialize=["planes"])
def many_planes(
    x, x_height, x_width, x_vertical, x_tops, x_horizontal, x_lefts,
    X_TERMS: tl.constexpr, X_ROWS: tl.constexpr, X_COLUMNS: tl.constexpr,
    v, v_height, v_width, v_vertical, v_tops, v_horizontal, v_lefts,
    V_TERMS: tl.constexpr, V_ROWS: tl.constexpr, V_COLUMNS: tl.constexpr,
    y, height, width, vertical, tops, horizontal, lefts,
    TERMS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    tiles_down, tiles_across, tile_height, tile_width, slope, low, high, planes,
    FINE_ROWS: tl.constexpr, FINE_COLUMNS: tl.constexpr, LINEARIZED: tl.constexpr, PLANES: tl.constexpr,
):
    """Make one tile of many planes, from one term in half precision, whose blocks then stay on chip."""
    program = tl.program_id(0)
    across, down = program % tiles_across, program // tiles_across % tiles_down
    index = program // (tiles_across * tiles_down) * PLANES
    zeros = tl.full((FINE_ROWS, FINE_COLUMNS), 0, tl.float32)

    top, start = tl.load(x_tops + down), tl.load(x_lefts + across)
    x_offsets, x_inside = _window(top, start, x_height, x_width, x_height, x_width, X_ROWS, X_COLUMNS)
    x_left = _block(x_vertical, down, FINE_ROWS, X_ROWS)
    x_right = _block(x_horizontal, across, FINE_COLUMNS, X_COLUMNS)
    top, start = tl.load(v_tops + down), tl.load(v_lefts + across)
    v_offsets, v_inside = _window(top, start, v_height, v_width, v_height, v_width, V_ROWS, V_COLUMNS)
    v_left = _block(v_vertical, down, FINE_ROWS, V_ROWS)
    v_right = _block(v_horizontal, across, FINE_COLUMNS, V_COLUMNS)
    top, start = tl.load(tops + down), tl.load(lefts + across)
    offsets, own = _window(top, start, tile_height, tile_width, height, width, ROWS, COLUMNS)
    left, right = _block(vertical, down, FINE_ROWS, ROWS), _block(horizontal, across, FINE_COLUMNS, COLUMNS)

    end = tl.minimum(index + PLANES, planes)
    while index < end:  # Triton 3.6's interpreter cannot take a `range` with such bounds
        plane = index.to(tl.int64)
        index += 1
        patch = tl.load(x + plane * x_height * x_width + x_offsets, x_inside, other=0)
        if LINEARIZED:
            other = tl.load(v + plane * v_height * v_width + v_offsets, v_inside, other=0)
            fine = _derivative(_expand(x_left, patch, x_right, zeros, None), slope, low, high)
            fine *= _expand(v_left, other, v_right, zeros, None)
        else:
            fine = _activate(_expand(x_left, patch, x_right, zeros, None), slope, low, high)
        tile = _collect(left, fine.to(patch.dtype), right, tl.full((ROWS, COLUMNS), 0, tl.float32), None)
        tl.store(y + plane * height * width + offsets, tile.to(patch.dtype), own)


TILE = 64  # the side of the squares that `transpose` moves


@triton.jit
def transpose(x, y, rows: tl.constexpr, columns: tl.constexpr, TILE: tl.constexpr):
    across = (columns + TILE - 1) // TILE
    row = tl.program_id(0) // across * TILE + tl.arange(0, TILE)[:, None]
    column = tl.program_id(0) % across * TILE + tl.arange(0, TILE)[None, :]
    start, inside = tl.program_id(1).to(tl.int64) * rows * columns, (row < rows) & (column < columns)
    tl.store(y + start + (column * rows + row), tl.load(x + start + (row * columns + column), inside), inside)


def relayout(x: Tensor, layout: torch.memory_format) -> Tensor:
    """Do what `x.contiguous(memory_format=layout)` does, but tile by tile, which is faster."""
    planar = layout == torch.contiguous_format
    other = torch.channels_last if planar else torch.contiguous_format
    if x.is_contiguous(memory_format=layout) or not x.is_contiguous(memory_format=other):
        return x.contiguous(memory_format=layout)
    y, sizes = torch.empty_like(x, memory_format=layout), (x.shape[2] * x.shape[3], x.shape[1])
    rows, columns = sizes if planar else sizes[::-1]
    transpose[triton.cdiv(rows, TILE) * triton.cdiv(columns, TILE), len(x)](
        x, y, rows, columns, TILE, num_warps=8
    )
    return y
