"""Stills whose colour space is given by tags, not by a profile."""

import subprocess
import sys
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from sgan_lightning.data.decoding import decode

SRGB = np.array([50, 140, 50])
LINEAR = ((SRGB / 255 + 0.055) / 1.055) ** 2.4
IN_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]] @ LINEAR
IN_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]] @ LINEAR
P3 = (31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)


def png(values, **chunks):
    info = PngImagePlugin.PngInfo()
    for name, numbers in chunks.items():
        info.add(name.encode(), numbers if isinstance(numbers, bytes) else np.array(numbers, ">u4").tobytes())
    Image.new("RGB", (8, 8), tuple(round(255 * value) for value in values)).save(
        file := BytesIO(), "PNG", pnginfo=info
    )
    return file.getvalue()


def hdr_avif():
    light = (IN_BT2020 * 203 / 10_000) ** 0.1593
    values = np.tile(((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.8438, (16, 16, 1))
    tags = {"primaries": 9, "transfer": 16, "matrix": 9}
    return imagecodecs.avif_encode((values * 1023).round().astype(np.uint16), 99, bitspersample=10, **tags)


@pytest.mark.parametrize(
    "make",
    [
        lambda: png(LINEAR, gAMA=[100_000]),
        lambda: png(SRGB / 255, gAMA=[45_455]),
        lambda: png(SRGB / 255, gAMA=[100_000], sRGB=b"\0"),
        lambda: png(IN_P3 ** (1 / 2.2), gAMA=[45_455], cHRM=P3),
        lambda: png(1.055 * IN_P3 ** (1 / 2.4) - 0.055, cICP=bytes([12, 13, 0, 1])),
        hdr_avif,
    ],
    ids=["linear", "the usual gamma", "sRGB first", "cHRM", "cICP", "PQ"],
)
def test_tagged_stills_come_out_as_srgb(make):
    assert np.abs(np.asarray(decode(make()).picture)[4, 4] - SRGB).max() <= 4


@pytest.mark.slow
def test_importing_leaves_pillow_as_it_was():
    state = "Image.MAX_IMAGE_PIXELS, 'HEIF' in Image.OPEN"
    code = f"from PIL import Image; before = {state}; import sgan_lightning.data; assert before == ({state})"
    subprocess.run([sys.executable, "-c", code], check=True)
