# Triton's language has no types for arguments but `constexpr`, and these are clearer in rows.
# mypy: allow-untyped-defs
"""Scale, noise, bias, leaky ReLU and clamp as one Triton kernel, where PyTorch makes a pass for each."""

import torch
import triton
import triton.language as tl
from torch import Tensor

VALUES = 2048  # that a program makes


# fmt: off
@triton.jit(do_not_specialize=["pixels", "noise_stride"])
def kernel(
    x, y, scale, noise, bias, gate, pixels, channels: tl.constexpr, noise_stride, slope, bound,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
):
    across, down = (channels + CHANNELS - 1) // CHANNELS, (pixels + PIXELS - 1) // PIXELS
    program = tl.program_id(0)
    channel = program % across * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    pixel = program // across % down * PIXELS + tl.arange(0, PIXELS)[:, None]
    image = (program // (across * down)).to(tl.int64)  # a batch may hold more than 2³¹ values
    start, place = image * pixels * channels, pixel * channels + channel
    own = (pixel < pixels) & (channel < channels)
    value = tl.load(x + start + place, own).to(tl.float32)
    if scale is not None:
        value *= tl.load(scale + image * channels + channel, channel < channels).to(tl.float32)
    if noise is not None:
        value += tl.load(noise + image * noise_stride + pixel, pixel < pixels).to(tl.float32)
    if bias is not None:
        value += tl.load(bias + channel, channel < channels).to(tl.float32)
    if gate is not None:
        at = tl.load(gate + start + place, own).to(tl.float32)
        value = tl.where(tl.abs(at) >= bound, 0.0, tl.where(at > 0, value, value * slope))
    else:  # unlike minimum and maximum, this lets a NaN through to be noticed
        value = tl.where(value > 0, value, value * slope)
        value = tl.where(value > bound, bound, tl.where(value < -bound, -bound, value))
    tl.store(y + start + place, value, own)
# fmt: on


def launch(
    x: Tensor,
    scale: Tensor | None,
    noise: Tensor | None,
    bias: Tensor | None,
    gate: Tensor | None,
    slope: float,
    bound: float,
) -> Tensor:
    count, channels, height, width = x.shape
    y = torch.empty_like(x, memory_format=torch.channels_last)
    across = min(triton.next_power_of_2(channels), 128)
    programs = count * triton.cdiv(height * width, VALUES // across) * triton.cdiv(channels, across)
    kernel[(programs,)](
        _dense(x, torch.channels_last),
        y,
        _dense(scale),
        _dense(noise),
        _dense(bias),
        _dense(gate, torch.channels_last),
        height * width,
        channels,
        height * width if noise is not None and len(noise) > 1 else 0,
        slope,
        bound,
        VALUES // across,
        across,
    )
    return y


def _dense(x: Tensor | None, layout: torch.memory_format = torch.contiguous_format) -> Tensor | None:
    return None if x is None else x.contiguous(memory_format=layout)
