"""Decodes the bytes of an image file into an upright 8-bit sRGB picture."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntFlag, auto
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple, TypeAlias

import imagecodecs
import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms
from xxhash import xxh3_128

from sgan_lightning.data import colour, deep
from sgan_lightning.data.deep import Deep, Ranges, Summary
from sgan_lightning.data.settings import READER_VERSION
from sgan_lightning.errors import UserError

Content: TypeAlias = bytes | Image.Image | np.ndarray | Deep

MAX_PIXELS = 250_000_000
TOO_LARGE = f"more than the limit of {MAX_PIXELS:,} pixels"
# The content decides the format, but only among these: some of Pillow's others start programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "TGA")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".hif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".tga"),
)
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# What decoders raise on a damaged file.
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, ArithmeticError)
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Unreadable(Exception):
    """One image is broken. The message is the cause."""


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
    SCALED_TO_8_BITS = auto()


class Decoded(NamedTuple):
    picture: Image.Image  # L, LA, RGB or RGBA
    mode: str  # as the file has it
    changes: Change
    values: np.ndarray | None  # of a deep image

    def original(self) -> bytes:
        """Return a digest that only an image with the very same pixels shares."""
        digest = xxh3_128(repr(self.picture.size).encode())
        digest.update(self.picture.convert("RGBA" if "A" in self.picture.mode else "RGB").tobytes())
        digest.update(b"" if self.values is None else self.values.astype(np.float32).tobytes())
        return digest.digest()


def header(content: Content) -> tuple[tuple[int, int], bool]:
    """Return an image's width and height, and whether it is grey, without decoding it."""
    with explained():
        image = _peek(content, version=2)
    if isinstance(image, Deep):
        return image.shape[1::-1], image.shape[2] < 3
    return image.size, is_grey(image)


def summary(content: Content, images: int, version: int) -> Summary | None:
    """Sample a deep image's values, as one of a set of that many `images`. Others are not decoded."""
    with explained():
        image = _peek(content, version)
        return image.summary(images, version) if isinstance(image, Deep) and image.type != "uint8" else None


def decode(content: Content, ranges: Ranges | None = None, version: int = READER_VERSION) -> Decoded:
    """Decode one image. Without `ranges`, a deep one is scaled as a set of one."""
    if ranges is None:
        ranges = deep.choose_ranges(filter(None, [summary(content, 1, version)]), version)
    with explained():
        image, values = _peek(content, version), None
        if isinstance(image, Deep):
            values = image.load().reshape(image.shape)
            picture, changes = _in_srgb(image.in_eight_bits(values, ranges), image.profile)
            changes |= Change(0) if image.type == "uint8" else Change.SCALED_TO_8_BITS
            mode, orientation, animated = image.type, image.orientation, image.more_frames
        else:
            animated = _is_animated(image)
            image.load()
            picture, changes = _in_srgb(_scaled_by_type(image), image.info.get("icc_profile"))
            mode, orientation = image.mode, _orientation(image)
    if animated:
        changes |= Change.FIRST_FRAME_ONLY
    if (turn := UPRIGHT.get(orientation)) is not None:
        picture, changes = picture.transpose(turn), changes | Change.TURNED_UPRIGHT
    return Decoded(picture, mode, changes, values)


def open_picture(file: Any) -> Image.Image:
    """Read a file's header. Unlike `Image.open`, this takes HEIC and a phone's 200 megapixels."""
    Image.init()
    readers: dict[str, Any] = Image.OPEN | {"HEIF": (pi_heif.HeifImageFile, pi_heif.is_supported)}
    if not (start := file.read(16)):
        raise Unreadable("the file is empty")
    for reader, accepts in (readers[name] for name in FORMATS if name in readers):
        file.seek(0)
        with suppress(SyntaxError):
            if not accepts or accepts(start) is True:
                return reader(file)
    raise Unreadable("not an image in a known format")


def is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


@contextmanager
def explained() -> Iterator[None]:
    """Turn a decoder's errors into `Unreadable`."""
    try:
        yield
    except UserError:
        raise
    except (NotImplementedError, Image.DecompressionBombError) as error:
        raise Unreadable(str(error)) from None
    except (*DAMAGE, struct.error, zlib.error) as error:
        raise Unreadable(f"damaged: {error}") from None


def _peek(content: Content, version: int) -> Image.Image | Deep:
    """Read the header alone."""
    if isinstance(content, np.ndarray):
        image = _from_array(content)
    elif not isinstance(content, bytes):
        image = content if isinstance(content, Deep) else _whole(content, b"", version)
    elif version == 1:
        image = _open(content)
    elif content.startswith(TIFF_STARTS):
        from tifffile import TiffFile

        image = deep.from_tiff(TiffFile(BytesIO(content)).pages.first) or _open(content)
    else:
        image = _whole(_open(content), content, version)
    height, width = image.shape[:2] if isinstance(image, Deep) else image.size
    if not 0 < height * width <= MAX_PIXELS:
        raise Unreadable(TOO_LARGE if height * width else "it has no pixels")
    return image


def _open(content: bytes) -> Image.Image:
    if content[4:11] == b"ftypavi":
        with suppress(ValueError, SyntaxError):
            return open_picture(BytesIO(content))
        content = content.replace(b"Exif", b"skip", 1)  # libavif refuses a file for a malformed EXIF block
    return open_picture(BytesIO(content))


def _from_array(values: np.ndarray) -> Image.Image | Deep:
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[2] > 4 or values.dtype.kind not in "buif":
        raise Unreadable(f"{list(values.shape)} values of {values.dtype} are not an image")
    if values.dtype == bool:
        values = values * np.uint8(255)
    if values.dtype == np.uint8:
        return Image.frombytes(deep.MODES[values.shape[2]], values.shape[1::-1], values.tobytes())
    return Deep(values.shape, deep.type_name(values.dtype), lambda: values)


def _whole(image: Any, content: bytes, version: int) -> Image.Image | Deep:
    """Find another reader where Pillow would cut colour to 8 bits, clip grey to white or ignore tags."""
    tile, profile = image.tile[0] if content and image.tile else None, image.info.get("icc_profile")
    channels = (1 if is_grey(image) or (tile and tile.args == "LA;16B") else 3) + image.has_transparency_data
    if version >= 3 and content and (load := colour.tagged_loader(image, content)):
        type, profile = "uint8", None
    elif image.mode.startswith(("I", "F")):
        type = "float" if image.mode == "F" else "int32" if image.mode == "I" and not content else "uint16"
        load = partial(_deep_grey, image)
    elif tile and image.format == "PNG" and tile.args.endswith(";16B"):
        type, load = "uint16", partial(imagecodecs.png_decode, content)
    elif (
        tile
        and image.format == "JPEG2000"
        and 8 < (bits := content[content.index(b"\xffO\xffQ") + 42] + 1) <= 16
    ):
        type, load = f"uint{bits}", partial(imagecodecs.jpeg2k_decode, content)
    elif tile and content.startswith(b"P6") and tile.codec_name == "ppm" and tile.args[-1] > 255:
        type = f"uint{tile.args[-1].bit_length()}"
        load = partial(np.frombuffer, content, ">u2", 3 * image.width * image.height, tile.offset)
    else:
        return image
    # Asking a PNG that has no EXIF block for its orientation would decode it.
    orientation = _orientation(image) if b"eXIf" in content or image.format == "AVIF" else 1
    shape = image.height, image.width, channels
    return Deep(shape, type, load, profile=profile, orientation=orientation, more_frames=_is_animated(image))


def _deep_grey(image: Image.Image) -> np.ndarray:
    values, transparent = np.asarray(image), image.info.get("transparency")
    return values if transparent is None else np.dstack([values, np.where(values == transparent, 0, 65535)])


def _is_animated(image: Image.Image) -> bool:
    return getattr(image, "is_animated", False) and image.format != "MPO"  # whose extras are previews


def _orientation(image: Image.Image) -> int:
    """Read the EXIF orientation. Unlike `ImageOps.exif_transpose`, this survives a malformed block."""
    with suppress(*DAMAGE, struct.error):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _scaled_by_type(image: Image.Image) -> Image.Image:
    """Scale deep grey as reader version 1 does, for the runs that began with it."""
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
    mode, alpha = "L" if is_grey(image) else "RGB", None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    picture, changes = image.convert(mode), Change(0)
    try:
        if profile:
            colours = image if image.mode == "CMYK" else picture
            picture = colour.profile_transform(profile, colours.mode).apply(colours).convert(mode)
            changes = Change.PROFILE_APPLIED
    except (OSError, ImageCms.PyCMSError):
        changes = Change.BAD_PROFILE_IGNORED
    if alpha and alpha.getextrema()[0] != 255:
        picture.putalpha(alpha)
    return picture, changes
