# Triton's language has no types for arguments but `constexpr`, and these are clearer in rows.
# mypy: allow-untyped-defs
# fmt: off
"""The filtered nonlinearity as one Triton kernel, which never writes the fine grid to memory.

Each program makes one tile of one plane of the result. It expands a patch of the input to the fine grid,
applies σ and collects the tile, all by small dense products that tensor cores can take.
"""

import triton
import triton.language as tl


@triton.jit
def _block(values, index, FINE: tl.constexpr, COARSE: tl.constexpr):
    rows = index * FINE + tl.arange(0, FINE)
    return tl.load(values + rows[:, None] * COARSE + tl.arange(0, COARSE)[None, :])


@triton.jit
def _expand(
    planes, height, width, vertical, tops, horizontal, lefts,
    TERMS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    plane, down, across, FINE_ROWS: tl.constexpr, FINE_COLUMNS: tl.constexpr, PRECISION: tl.constexpr,
):
    """Σᵣ Vᵣ x Hᵣᵀ under one tile, in float32."""
    rows = tl.load(tops + down) + tl.arange(0, ROWS)[:, None]
    columns = tl.load(lefts + across) + tl.arange(0, COLUMNS)[None, :]
    inside = (rows < height) & (columns < width)
    patch = tl.load(planes + plane * height * width + (rows * width + columns), mask=inside, other=0)
    fine = tl.full((FINE_ROWS, FINE_COLUMNS), 0, tl.float32)
    for term in tl.static_range(TERMS):
        left = _block(vertical, down * TERMS + term, FINE_ROWS, ROWS)
        right = _block(horizontal, across * TERMS + term, FINE_COLUMNS, COLUMNS)
        tall = tl.dot(left, patch, input_precision=PRECISION).to(patch.dtype)
        fine = tl.dot(tall, tl.trans(right), fine, input_precision=PRECISION)
    return fine


@triton.jit
def kernel(
    x, x_height, x_width, x_vertical, x_tops, x_horizontal, x_lefts,
    X_TERMS: tl.constexpr, X_ROWS: tl.constexpr, X_COLUMNS: tl.constexpr,
    v, v_height, v_width, v_vertical, v_tops, v_horizontal, v_lefts,
    V_TERMS: tl.constexpr, V_ROWS: tl.constexpr, V_COLUMNS: tl.constexpr,
    y, height, width, vertical, tops, horizontal, lefts,
    TERMS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    tiles_down, tiles_across, tile_height, tile_width, slope, low, high,
    FINE_ROWS: tl.constexpr, FINE_COLUMNS: tl.constexpr, LINEARIZED: tl.constexpr, PRECISION: tl.constexpr,
):
    program = tl.program_id(0)
    across, down = program % tiles_across, program // tiles_across % tiles_down
    plane = (program // (tiles_across * tiles_down)).to(tl.int64)
    fine = _expand(
        x, x_height, x_width, x_vertical, x_tops, x_horizontal, x_lefts, X_TERMS, X_ROWS, X_COLUMNS,
        plane, down, across, FINE_ROWS, FINE_COLUMNS, PRECISION,
    )
    gain = tl.where(fine > 0, 1.0, slope)
    if LINEARIZED:
        fine = tl.where((fine <= low) | (fine >= high), 0.0, gain) * _expand(
            v, v_height, v_width, v_vertical, v_tops, v_horizontal, v_lefts, V_TERMS, V_ROWS, V_COLUMNS,
            plane, down, across, FINE_ROWS, FINE_COLUMNS, PRECISION,
        )
    else:  # unlike minimum and maximum, this lets a NaN through to be noticed
        fine = gain * tl.where(fine < low, low, tl.where(fine > high, high, fine))

    fine = fine.to(y.dtype.element_ty)
    tile = tl.full((ROWS, COLUMNS), 0, tl.float32)
    for term in tl.static_range(TERMS):
        left = _block(vertical, down * TERMS + term, FINE_ROWS, ROWS)
        right = _block(horizontal, across * TERMS + term, FINE_COLUMNS, COLUMNS)
        narrow = tl.dot(fine, right, input_precision=PRECISION).to(fine.dtype)
        tile = tl.dot(tl.trans(left), narrow, tile, input_precision=PRECISION)
    top, start = tl.load(tops + down), tl.load(lefts + across)
    rows, columns = top + tl.arange(0, ROWS)[:, None], start + tl.arange(0, COLUMNS)[None, :]
    own = (rows < tl.minimum(top + tile_height, height)) & (columns < tl.minimum(start + tile_width, width))
    tl.store(y + plane * height * width + (rows * width + columns), tile.to(fine.dtype), mask=own)
