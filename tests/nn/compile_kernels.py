"""Compiles the kernels for one card without having it: `python compile_kernels.py 90`, or `gfx90a`."""

import re
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from sgan_lightning.nn.kernels import activation, fir
from sgan_plugins.architectures.stylegan3 import fused
from sgan_plugins.architectures.stylegan3.layers import LayerDesign
from sgan_plugins.architectures.stylegan3.schedule import layer_schedule

CARD = sys.argv[1]
ROCM = CARD.startswith("gfx")
SHARED_MEMORY = 64 * 1024  # the least of any card
run = triton.JITFunction.run


class Card:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("hip", CARD, 64) if ROCM else GPUTarget("cuda", int(CARD), 32)


def unwritten_registers(sass):
    """On Hopper, ptxas has addressed shared memory through a uniform register that nothing had written."""
    written = {int(index) for index in re.findall(r"[A-Z0-9] (?:P\w, )?UR(\d+),", sass)}
    written |= {int(index) + 1 for index in re.findall(r"\.(?:64|WIDE)\S* UR(\d+),", sass)}
    return {int(index) for index in re.findall(r", -?UR(\d+)", sass)} - written


def compile_only(function, *arguments, grid, warmup, **options):
    compiled = run(function, *arguments, grid=grid, warmup=True, **options)
    assert compiled.asm["hsaco" if ROCM else "cubin"] and compiled.metadata.shared <= SHARED_MEMORY
    if "wgmma" in compiled.asm.get("ptx", ""):
        assert not unwritten_registers(compiled.asm["sass"]), function
    print(function.fn.__module__.rpartition(".")[2], function.fn.__name__)


triton.runtime.driver.set_active(Card())
triton.JITFunction.run = compile_only
torch.version.hip = "7" if ROCM else None

half = torch.float16 if CARD == "75" else torch.bfloat16
x = torch.empty(1, 32, 54, 54, dtype=half, memory_format=torch.channels_last)
for axis in (1, 1, 2, 2), (2, 1, 2, 1):
    fir.launch(x, torch.empty(4, 4), axis, axis, 1, False, True)
fir.launch(torch.empty(1, 3, 54, 54), torch.empty(1, 12), (1, 1, 0, 0), (1, 2, 0, 0), 1, True, False)
activation.launch(x, torch.empty(1, 32, 1, 1), torch.empty(1, 1, 54, 54), torch.empty(32), None, 0.2, 256.0)
activation.launch(x, None, None, None, x, 0.2, 256.0)

bands = layer_schedule(256, 3, layers=14, channel_base=16384, channel_max=512)
description = LayerDesign(512).nonlinearity(*bands[4:6]).description  # from 52 px to 84, with up = 4
for launch in fused.launch, fused.launch_without_loop:
    launch(x, description, launch(x, description), True)
fused.launch(x.float(), description)
