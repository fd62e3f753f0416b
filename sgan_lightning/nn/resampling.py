"""FIR filtering with up- and downsampling (Zhang, 2019; Karras et al., 2020, appendix B)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.nn.kernels import Kernel, define_operator, wants_kernel
from sgan_lightning.nn.modes import is_exporting, use_reference, wants_own_backward

Padding = Sequence[int]  # left, right, top, bottom; negative crops
Axis = Sequence[int]  # up, down, padding before, padding after
UNCHANGED = (1, 1, 0, 0)


def lowpass(taps: Sequence[float] = (1, 3, 3, 1)) -> Tensor:
    """Return the outer product of `taps` with itself, scaled to sum 1."""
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
    rows, columns = (up, down, *padding[2:]), (up, down, *padding[:2])
    if f.ndim == 2:
        return _filter(x, f, rows, columns, gain)
    return _filter(_filter(x, f[None], UNCHANGED, columns, gain**0.5), f[:, None], rows, UNCHANGED, gain**0.5)


def fir_reference(x: Tensor, f: Tensor, *, up: int, down: int, padding: Padding, gain: float) -> Tensor:
    channels = x.shape[1]
    kernel = (f if f.ndim == 2 else f.outer(f)).flip(0, 1).to(x.dtype) * gain
    filtered = F.conv2d(F.pad(_spread(x, up, up), padding), kernel.repeat(channels, 1, 1, 1), groups=channels)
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


def layout(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def _filter(x: Tensor, f: Tensor, rows: Axis, columns: Axis, gain: float) -> Tensor:
    if is_exporting():
        return _depthwise(x, (f * gain).to(x.dtype), rows, columns)
    return _apply(x, f, rows, columns, gain, False, x.stride(1) == 1)


def _apply(x: Tensor, *settings: Any) -> Tensor:
    """On a CPU, skip the custom operator, whose dispatch costs a small network a tenth of its time."""
    if not x.is_cpu or torch.compiler.is_compiling() or wants_kernel(x):
        return _fir(x, *settings)
    return _Stock.apply(x, *settings) if wants_own_backward(x) else _stock(x, *settings)


def empty_result(
    x: Tensor, f: Tensor, rows: Axis, columns: Axis, gain: float, flip: bool, channels_last: bool
) -> Tensor:
    size = [
        (side * up + before + after - taps) // down + 1
        for side, taps, (up, down, before, after) in zip(x.shape[2:], f.shape, (rows, columns), strict=True)
    ]
    return torch.empty(
        *x.shape[:2], *size, dtype=x.dtype, device=x.device, memory_format=layout(channels_last)
    )


def _stock(
    x: Tensor, f: Tensor, rows: Axis, columns: Axis, gain: float, flip: bool, channels_last: bool
) -> Tensor:
    f = f.flip(0, 1) if flip else f
    f = (f if gain == 1 else f * gain).to(x.dtype)
    y = (_without_cudnn if x.is_cuda else _depthwise)(x, f, rows, columns)
    return y.contiguous(memory_format=layout(channels_last))


def _without_cudnn(x: Tensor, f: Tensor, rows: Axis, columns: Axis) -> Tensor:
    """Filter with PyTorch's own kernel, which is faster than cuDNN's but cannot transpose or pass 2³¹."""
    images = max(2**30 // (x[0].numel() * rows[0] * columns[0]), 1)
    enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        parts = [
            _depthwise(_spread(part, rows[0], columns[0]), f, (1, *rows[1:]), (1, *columns[1:]))
            for part in x.split(images)
        ]
    finally:
        torch.backends.cudnn.enabled = enabled
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _spread(x: Tensor, down: int, across: int) -> Tensor:
    """Put zeros between the samples. The result is planar."""
    if down == across == 1:
        return x.contiguous()
    spread = x.new_zeros(*x.shape[:2], x.shape[2] * down, x.shape[3] * across)
    spread[:, :, ::down, ::across] = x
    return spread


def _depthwise(x: Tensor, f: Tensor, rows: Axis, columns: Axis) -> Tensor:
    """Filter each channel, using the convolution's own stride and padding wherever they save a copy."""
    (up_y, down_y, top, bottom), (up_x, down_x, left, right) = rows, columns
    channels = x.shape[1]
    if up_y == up_x == 1:
        padding = (max(min(top, bottom), 0), max(min(left, right), 0))
        x = _pad(x, [left - padding[1], right - padding[1], top - padding[0], bottom - padding[0]])
        kernel = f.flip(0, 1).expand(channels, 1, -1, -1)
        return F.conv2d(x, kernel, stride=(down_y, down_x), padding=padding, groups=channels)

    top, bottom = f.shape[0] - 1 - top, f.shape[0] - up_y - bottom
    left, right = f.shape[1] - 1 - left, f.shape[1] - up_x - right
    crop = (max(min(top, bottom), 0), max(min(left, right), 0))
    # An image's few channels would leave most of a CPU's vector idle, so the batch joins them.
    few = channels < 8 and x.is_cpu and not torch.compiler.is_compiling()
    planes = x.flatten(0, 1)[None] if few else x
    kernel = f.expand(planes.shape[1], 1, -1, -1)
    y = F.conv_transpose2d(planes, kernel, stride=(up_y, up_x), padding=crop, groups=len(kernel))
    y = y.reshape(*x.shape[:2], *y.shape[2:]) if few else y
    y = _pad(y, [crop[1] - left, crop[1] - right, crop[0] - top, crop[0] - bottom])
    return y if down_y == down_x == 1 else y[:, :, ::down_y, ::down_x].clone()


def _pad(x: Tensor, padding: Padding) -> Tensor:
    return F.pad(x, padding) if any(padding) else x


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, f, rows, columns, gain, flip, channels_last = inputs
    axes = zip((rows, columns), f.shape, x.shape[2:], output.shape[2:], strict=True)
    adjoint = [
        (down, up, taps - 1 - before, (size_in - 1) * up + 1 - size_out * down + before)
        for (up, down, before, _), taps, size_in, size_out in axes
    ]
    ctx.adjoint = *adjoint, gain, not flip, channels_last
    ctx.save_for_backward(f)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The adjoint of a FIR filter is another one, so every derivative costs one forward pass."""
    return _fir(grad, *ctx.saved_tensors, *ctx.adjoint), *[None] * 6


class _Stock(torch.autograd.Function):
    """Gives a CPU the same cheap derivatives without the cost of a custom operator."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _remember(ctx, inputs, output := _stock(*inputs))
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _apply(grad, *ctx.saved_tensors, *ctx.adjoint), *[None] * 6


KERNEL = Kernel("FIR resampling", _stock, ("sgan_lightning.nn.kernels.fir:launch",))
_fir = define_operator(
    "fir",
    "(Tensor x, Tensor f, SymInt[] rows, SymInt[] columns, float gain, bool flip, bool channels_last)",
    KERNEL,
    empty_result,
    _remember,
    _backward,
)
