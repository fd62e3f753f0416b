"""From the bytes of an image file to an upright 8-bit sRGB picture."""

import warnings
from contextlib import suppress
from enum import IntFlag, auto
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

MAX_PIXELS = 250_000_000
# The content decides the format, but only among these: some of Pillow's others start programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "TGA")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".hif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".tga"),
)
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit refuses photos from 200-megapixel phones
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")  # complaints about EXIF that name no file


class Unreadable(Exception):
    """One image is broken; the message is the cause."""


class Change(IntFlag):
    """What was done to an image on its way to training."""

    CROPPED = auto()
    PADDED = auto()
    ENLARGED = auto()
    TURNED_UPRIGHT = auto()
    LAID_ON_BACKGROUND = auto()
    MADE_GREY = auto()
    PROFILE_APPLIED = auto()
    BAD_PROFILE_IGNORED = auto()
    FIRST_FRAME_ONLY = auto()


class Decoded(NamedTuple):
    picture: Image.Image  # L, LA, RGB or RGBA
    mode: str  # as the file has it
    changes: Change


def peek(content: bytes) -> Image.Image:
    """Read the header alone, which gives the size and mode."""
    too_large = f"more than the limit of {MAX_PIXELS:,} pixels"
    try:
        image = _open(content)
    except UnidentifiedImageError:
        raise Unreadable("not an image in a known format" if content else "the file is empty") from None
    except Image.DecompressionBombError:
        raise Unreadable(too_large) from None
    except Exception as error:  # decoders raise every kind of exception on damaged files
        raise Unreadable(f"damaged: {error}") from None
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(too_large)
    return image


def decode(content: bytes) -> Decoded:
    image = peek(content)
    try:
        animated = getattr(image, "is_animated", False) and image.format != "MPO"  # whose extras are previews
        image.load()
        picture, changes = _in_srgb(_in_eight_bits(image), image.info.get("icc_profile"))
    except (Unreadable, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(f"damaged: {error}") from None
    if animated:
        changes |= Change.FIRST_FRAME_ONLY
    if (turn := _turn(image)) is not None:
        picture, changes = picture.transpose(turn), changes | Change.TURNED_UPRIGHT
    return Decoded(picture, image.mode, changes)


def is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def _open(content: bytes) -> Image.Image:
    try:
        return Image.open(BytesIO(content), formats=FORMATS)
    except Exception:
        if content[4:11] != b"ftypavi":
            raise
    # The AVIF decoder gives up at a malformed EXIF block, but passes over one of an unknown type.
    return Image.open(BytesIO(content.replace(b"Exif", b"skip", 1)), formats=FORMATS)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Unlike `ImageOps.exif_transpose`, this survives a malformed EXIF block."""
    with suppress(Exception):
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey images, which Pillow would clip to white. It scales deep colour itself."""
    if not image.mode.startswith(("I", "F")):
        return image
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [16])[0]
    white = 1 if image.mode == "F" else 2 ** min(bits, 16) - 1
    values = np.asarray(image, np.float32)
    if not 0 <= values.min() <= values.max() <= white:
        raise Unreadable(f"its values lie outside 0 to {white}, so black and white are unknown")
    picture = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if "transparency" in image.info:
        picture.putalpha(Image.fromarray(values != image.info["transparency"]))
    return picture


def _in_srgb(image: Image.Image, profile: bytes | None) -> tuple[Image.Image, Change]:
    mode = "L" if is_grey(image) else "RGB"
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    picture, changes = image.convert(mode), Change(0)
    try:
        if profile:
            colours = image if image.mode == "CMYK" else picture
            picture = _transform(profile, colours.mode).apply(colours).convert(mode)
            changes = Change.PROFILE_APPLIED
    except (OSError, ImageCms.PyCMSError):
        changes = Change.BAD_PROFILE_IGNORED
    if alpha and alpha.getextrema()[0] != 255:
        picture.putalpha(alpha)
    return picture, changes


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    embedded = ImageCms.ImageCmsProfile(BytesIO(profile))
    # Without its one-pixel cache, a transform can be shared between threads.
    return ImageCms.buildTransform(
        embedded, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
    )
