"""FIR filtering with up- and downsampling (Zhang, 2019; Karras et al., 2020, appendix B)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.nn.reference import use_reference, wants_own_backward

Padding = Sequence[int]  # left, right, top, bottom; negative crops


def lowpass(taps: Sequence[float] = (1, 3, 3, 1)) -> Tensor:
    """The outer product of `taps` with itself, scaled to sum 1."""
    row = torch.tensor(taps, dtype=torch.float32) / sum(taps)
    return row.outer(row)


def fir(
    x: Tensor, f: Tensor, *, up: int = 1, down: int = 1, padding: Padding = (0, 0, 0, 0), gain: float = 1
) -> Tensor:
    """Put up - 1 zeros after each sample, pad, convolve with f, and keep every down-th sample.

    A 1-D filter is applied along both axes. No gradient reaches the filter.
    """
    if use_reference():
        return fir_reference(x, f, up=up, down=down, padding=padding, gain=gain)
    rows, columns = _Axis(up, down, *padding[2:]), _Axis(up, down, *padding[:2])
    if f.ndim == 2:
        return _apply(x, (f * gain).to(x.dtype), rows, columns)
    f = (f * gain**0.5).to(x.dtype)
    return _apply(_apply(x, f[None], _Axis(), columns), f[:, None], rows, _Axis())


def fir_reference(x: Tensor, f: Tensor, *, up: int, down: int, padding: Padding, gain: float) -> Tensor:
    count, channels, height, width = x.shape
    spread = x.new_zeros(count, channels, height * up, width * up)
    spread[:, :, ::up, ::up] = x
    kernel = (f if f.ndim == 2 else f.outer(f)).flip(0, 1).to(x.dtype) * gain
    filtered = F.conv2d(F.pad(spread, padding), kernel.repeat(channels, 1, 1, 1), groups=channels)
    return filtered[:, :, ::down, ::down]


def upsample(x: Tensor, f: Tensor) -> Tensor:
    taps = len(f)
    return fir(x, f, up=2, padding=((taps + 1) // 2, (taps - 2) // 2) * 2, gain=4)


def downsample(x: Tensor, f: Tensor) -> Tensor:
    taps = len(f)
    return fir(x, f, down=2, padding=((taps - 1) // 2, (taps - 2) // 2) * 2)


def blur(x: Tensor, f: Tensor) -> Tensor:
    taps = len(f)
    return fir(x, f, padding=(taps // 2, (taps - 1) // 2) * 2)


class _Axis(NamedTuple):
    up: int = 1
    down: int = 1
    before: int = 0
    after: int = 0

    def adjoint(self, taps: int, size_in: int, size_out: int) -> "_Axis":
        after = (size_in - 1) * self.up + 1 - size_out * self.down + self.before
        return _Axis(self.down, self.up, taps - 1 - self.before, after)


def _apply(x: Tensor, f: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    if wants_own_backward(x):
        return _FIR.apply(x, f, rows, columns)
    return _depthwise(x, f, rows, columns)


class _FIR(torch.autograd.Function):
    """The adjoint of a FIR filter is another one, so every derivative costs one forward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, f: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
        y = _depthwise(x, f, rows, columns)
        ctx.filter = f
        ctx.axes = (
            rows.adjoint(f.shape[0], x.shape[2], y.shape[2]),
            columns.adjoint(f.shape[1], x.shape[3], y.shape[3]),
        )
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _apply(grad, ctx.filter.flip(0, 1), *ctx.axes), None, None, None


def _depthwise(x: Tensor, f: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    """Uses the convolution's own stride and padding wherever they can save a copy."""
    channels = x.shape[1]
    if rows.up == columns.up == 1:
        padding = (max(min(rows.before, rows.after), 0), max(min(columns.before, columns.after), 0))
        x = _pad(x, [side - padding[1] for side in columns[2:]] + [side - padding[0] for side in rows[2:]])
        kernel = f.flip(0, 1).expand(channels, 1, -1, -1)
        return F.conv2d(x, kernel, stride=(rows.down, columns.down), padding=padding, groups=channels)

    top, bottom = f.shape[0] - 1 - rows.before, f.shape[0] - rows.up - rows.after
    left, right = f.shape[1] - 1 - columns.before, f.shape[1] - columns.up - columns.after
    crop = (max(min(top, bottom), 0), max(min(left, right), 0))
    # An image's few channels would leave most of a CPU's vector idle, so the batch joins them.
    few = channels < 8 and x.is_cpu and not torch.compiler.is_compiling()
    planes = x.flatten(0, 1)[None] if few else x
    kernel = f.expand(planes.shape[1], 1, -1, -1)
    y = F.conv_transpose2d(planes, kernel, stride=(rows.up, columns.up), padding=crop, groups=len(kernel))
    y = y.reshape(*x.shape[:2], *y.shape[2:]) if few else y
    y = _pad(y, [crop[1] - left, crop[1] - right, crop[0] - top, crop[0] - bottom])
    return y if rows.down == columns.down == 1 else y[:, :, :: rows.down, :: columns.down].clone()


def _pad(x: Tensor, padding: Padding) -> Tensor:
    return F.pad(x, padding) if any(padding) else x
