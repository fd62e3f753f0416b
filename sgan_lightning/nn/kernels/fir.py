# Triton's language has no types for arguments but `constexpr`, and these are clearer in rows.
# mypy: allow-untyped-defs
# fmt: off
"""FIR resampling as one Triton kernel. cuDNN has no good depthwise convolution for it."""

import triton
import triton.language as tl
from torch import Tensor

from sgan_lightning.nn.resampling import Axis, empty_result, layout

ROWS = 4  # that a program makes at once, since neighbouring rows read mostly the same samples
VALUES = 1024  # in each of those rows


@triton.jit
def _tap(
    f, step, row_phase, column_phase, ROW: tl.constexpr, COLUMN: tl.constexpr,
    TAPS_Y: tl.constexpr, TAPS_X: tl.constexpr, UP_Y: tl.constexpr, UP_X: tl.constexpr,
):
    """Load the tap at (ROW, COLUMN) plus each pixel's phase, or zero beyond the filter."""
    tap = tl.full(row_phase.shape, 0, tl.float32)
    for i in tl.static_range(UP_Y):
        for j in tl.static_range(UP_X):
            if (ROW + i < TAPS_Y) & (COLUMN + j < TAPS_X):
                value = tl.load(f + step * ((ROW + i) * TAPS_X + COLUMN + j)).to(tl.float32)
                tap = tl.where((row_phase == i) & (column_phase == j), value, tap)
    return tap


@triton.jit
def _row(
    source, own, f, step, height, width, channels, top, left, fine_row, fine_column, OFFSET: tl.constexpr,
    TAPS_Y: tl.constexpr, TAPS_X: tl.constexpr, UP_Y: tl.constexpr, UP_X: tl.constexpr,
):
    """Filter one row, visiting only the taps that meet a sample and not the zeros between samples."""
    row_phase, column_phase = UP_Y - 1 - (fine_row + OFFSET) % UP_Y, UP_X - 1 - fine_column % UP_X
    total = tl.full(own.shape, 0, tl.float32)
    for i in tl.static_range(0, TAPS_Y, UP_Y):
        row = (fine_row + (OFFSET + i)) // UP_Y + top  # alike from row to row, so that loads are shared
        for j in tl.static_range(0, TAPS_X, UP_X):
            column = (fine_column + j) // UP_X + left
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            value = tl.load(source + (row * width + column) * channels, own & inside, other=0).to(tl.float32)
            total += value * _tap(f, step, row_phase, column_phase, i, j, TAPS_Y, TAPS_X, UP_Y, UP_X)
    return total


@triton.jit(do_not_specialize=[
    "first", "step", "height", "width", "out_height", "out_width", "top", "top_phase", "left", "left_phase",
])
def kernel(
    x, y, f, first, step, gain, channels, height, width, out_height, out_width,
    top, top_phase, left, left_phase, TAPS_Y: tl.constexpr, TAPS_X: tl.constexpr,
    UP_Y: tl.constexpr, UP_X: tl.constexpr, DOWN_Y: tl.constexpr, DOWN_X: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):
    programs = ((out_height + 3) // 4 * out_width + PIXELS - 1) // PIXELS
    image = (tl.program_id(0) // programs).to(tl.int64)  # a batch may hold more than 2³¹ values
    place = tl.program_id(0) % programs * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    row, column = place // out_width * 4, place % out_width
    own = (row < out_height) & (channel < channels)
    source = x + image * height * width * channels + channel
    fine_row, fine_column = row * DOWN_Y + top_phase, column * DOWN_X + left_phase
    totals = [
        _row(
            source, own, f + first, step, height, width, channels, top, left, fine_row, fine_column,
            i * DOWN_Y, TAPS_Y, TAPS_X, UP_Y, UP_X,
        )
        for i in (0, 1, 2, 3)
    ]
    target = y + image * out_height * out_width * channels + channel
    for i in tl.static_range(4):
        pixel = (row + i) * out_width + column
        tl.store(target + pixel * channels, gain * totals[i], own & (row + i < out_height))
# fmt: on


def launch(
    x: Tensor, f: Tensor, rows: Axis, columns: Axis, gain: float, flip: bool, channels_last: bool
) -> Tensor:
    x, y = (
        x.contiguous(memory_format=layout(channels_last)),
        empty_result(x, f, rows, columns, gain, flip, channels_last),
    )
    channels = x.shape[1] if channels_last else 1  # each plane is then an image of its own
    across = min(triton.next_power_of_2(channels), 64)
    pixels = min(VALUES // across, 128)
    (up_y, down_y, top, _), (up_x, down_x, left, _) = rows, columns
    images = y.shape[0] * y.shape[1] // channels
    programs = triton.cdiv(triton.cdiv(y.shape[2], ROWS) * y.shape[3], pixels)
    kernel[images * programs, triton.cdiv(channels, across)](
        x, y, f.contiguous(), *((0, 1) if flip else (f.numel() - 1, -1)), float(gain),
        channels, *x.shape[2:], *y.shape[2:], *divmod(up_y - 1 - top, up_y), *divmod(up_x - 1 - left, up_x),
        *f.shape, up_y, up_x, down_y, down_x, pixels, across,
    )  # fmt: skip
    return y
