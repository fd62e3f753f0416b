import struct
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from sgan_lightning.data import decoding
from sgan_lightning.data.decoding import Change, Unreadable, decode, open_picture

RAMP = np.linspace(0, 255, 32 * 48).reshape(32, 48).round().astype(np.uint8)
PHOTO = Image.fromarray(np.stack([RAMP, np.tile(np.arange(48, dtype=np.uint8) * 5, (32, 1)), 255 - RAMP], -1))
WITH_EXIF = ["JPEG", "WEBP", "AVIF"]
WRITABLE = [format for format in decoding.FORMATS if format != "HEIF"]


HEIC = Path(__file__).with_name("turned.heic")  # PHOTO with the orientation 6; pi-heif cannot write one


def encode(picture, format, **options):
    picture.save(file := BytesIO(), format, **options, **({} if format == "TIFF" else {"quality": 95}))
    return file.getvalue()


def distance(picture, expected):
    return np.abs(np.asarray(picture, float) - np.asarray(expected, float)).mean()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def profile(space, tags):
    """A minimal version 2 ICC display profile."""
    offset, table = 132 + 12 * len(tags), b""
    for name, body in tags.items():
        table += name + struct.pack(">II", offset, len(body))
        offset += len(body)
    header = struct.pack(">I4xI4s4s4s12x4s", offset, 0x02100000, b"mntr", space, b"XYZ ", b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + b"".join(tags.values())


def xyz(*values):
    return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))


LINEAR = b"curv" + bytes(8)
LINEAR_GREY = profile(b"GRAY", {b"wtpt": xyz(0.9642, 1, 0.8249), b"kTRC": LINEAR})
LINEAR_BGR = profile(  # sRGB's primaries with red and blue exchanged, and no gamma
    b"RGB ",
    {b"bXYZ": xyz(0.4361, 0.2225, 0.0139), b"gXYZ": xyz(0.3851, 0.7169, 0.0971)}
    | {b"rXYZ": xyz(0.1431, 0.0606, 0.7141), b"wtpt": xyz(0.9642, 1, 0.8249)}
    | dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], LINEAR),
)


@pytest.mark.parametrize("format", WRITABLE)
def test_every_format_gives_the_picture(format):
    picture = PHOTO.quantize().convert("RGB") if format == "GIF" else PHOTO  # GIF holds 256 colours
    assert distance(decode(encode(picture, format)).picture, picture) < 4


@pytest.mark.parametrize("mode, format", [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF")])
def test_other_colour_spaces_become_rgb(mode, format):
    assert distance(decode(encode(PHOTO.convert(mode), format)).picture, PHOTO) < 2


@pytest.mark.parametrize(
    "values, format",
    [
        (RAMP.astype("<u2") * 257, "PNG"),
        (RAMP.astype("<u2") * 257, "PPM"),
        ((RAMP.astype("<u2") * 257).astype(">u2"), "TIFF"),
        (RAMP.astype(np.int32) * 257, "TIFF"),
        (RAMP.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_deep_grey_is_scaled_not_clipped(values, format):
    assert distance(decode(encode(Image.fromarray(values), format)).picture, RAMP) == 0


@pytest.mark.parametrize("mode, key", [("P", 0), ("L", 0), ("RGB", (0, 0, 0)), ("I;16", 0)])
def test_a_transparent_colour_becomes_alpha(mode, key):
    picture = Image.fromarray(np.array([[0, 255]], np.uint8)).convert(mode)
    alpha = decode(encode(picture, "PNG", transparency=key)).picture.getchannel("A")
    assert np.asarray(alpha).tolist() == [[0, 255]]


@pytest.mark.parametrize(
    "format, orientation", [("PNG", n) for n in range(1, 9)] + [(f, 6) for f in [*WITH_EXIF, "TIFF"]]
)
def test_pictures_are_turned_upright_once(format, orientation):
    expected = ImageOps.exif_transpose(Image.open(BytesIO(encode(PHOTO, "PNG", exif=oriented(orientation)))))
    assert distance(decode(encode(PHOTO, format, exif=oriented(orientation))).picture, expected) < 4


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("format", WITH_EXIF)
@pytest.mark.parametrize("damage", [b"XX\0*\0\0\0\x08", b"MM\0*\xff\xff\xff\xff", b"MM\0*\0\0\0\x08\xff\xff"])
def test_malformed_exif_does_not_lose_the_image(format, damage):
    exif = Image.Exif()
    exif[0x010F] = "A maker of cameras"
    whole = encode(PHOTO, format, exif=exif.tobytes())
    start = whole.index(b"MM\0*")
    assert distance(decode(whole[:start] + damage + whole[start + len(damage) :]).picture, PHOTO) < 4


def test_heic_is_read_upright_without_a_gpl_library():
    assert distance(decode(HEIC.read_bytes()).picture, PHOTO.rotate(-90, expand=True)) < 4
    assert type(open_picture(BytesIO(HEIC.read_bytes()))).__module__.startswith("pi_heif")
    with pytest.raises(Unreadable):
        decode(HEIC.read_bytes()[:-100])


def test_malformed_exif_in_a_png():
    assert distance(decode(encode(PHOTO, "PNG", exif=b"Exif\0\0nonsense")).picture, PHOTO) == 0


@pytest.mark.parametrize(
    "mode, colour, icc, expected",
    [
        ("RGB", (255, 128, 0), LINEAR_BGR, (0, 188, 255)),
        ("RGBA", (255, 128, 0, 77), LINEAR_BGR, (0, 188, 255, 77)),
        ("L", 128, LINEAR_GREY, 188),
    ],
    ids=["RGB", "RGBA", "grey"],
)
def test_profiles_are_converted_to_srgb(mode, colour, icc, expected):
    picture, _, changes, _ = decode(encode(Image.new(mode, (2, 2), colour), "PNG", icc_profile=icc))
    assert distance(picture.getpixel((0, 0)), expected) < 1
    assert changes == Change.PROFILE_APPLIED


def test_an_srgb_profile_changes_nothing():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert distance(decode(encode(PHOTO, "PNG", icc_profile=srgb)).picture, PHOTO) == 0


@pytest.mark.parametrize("icc", [b"nonsense", LINEAR_GREY], ids=["damaged", "for another mode"])
def test_a_bad_profile_is_ignored_and_counted(icc):
    picture, _, changes, _ = decode(encode(PHOTO, "PNG", icc_profile=icc))
    assert distance(picture, PHOTO) == 0
    assert changes == Change.BAD_PROFILE_IGNORED


def test_an_animation_gives_its_first_frame():
    animation = encode(PHOTO, "PNG", save_all=True, append_images=[ImageOps.invert(PHOTO)])
    picture, _, changes, _ = decode(animation)
    assert distance(picture, PHOTO) == 0
    assert changes == Change.FIRST_FRAME_ONLY


@pytest.mark.parametrize("format", WRITABLE)
def test_half_a_file_is_unreadable(format):
    whole = encode(PHOTO, format)
    with pytest.raises(Unreadable):
        decode(whole[: len(whole) // 2])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(Unreadable, match="limit of 250,000,000 pixels"):
        decode(f"P5 {side} {side} 255 ".encode())
