"""From the bytes of an image file to an upright 8-bit sRGB picture."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntFlag, auto
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple, TypeAlias

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from xxhash import xxh3_128

from sgan_lightning.data import deep
from sgan_lightning.data.deep import Deep, Range, RangeNeeded, Ranges

Content: TypeAlias = bytes | Image.Image | np.ndarray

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
    SCALED_TO_8_BITS = auto()


class Header(NamedTuple):
    size: tuple[int, int]
    grey: bool


class Decoded(NamedTuple):
    picture: Image.Image  # L, LA, RGB or RGBA
    mode: str  # as the file has it
    changes: Change
    values: np.ndarray | None  # of a deep image

    def original(self) -> bytes:
        """A digest that only an image with the very same pixels shares."""
        digest = xxh3_128(repr(self.picture.size).encode())
        digest.update(self.picture.convert("RGBA" if "A" in self.picture.mode else "RGB").tobytes())
        digest.update(b"" if self.values is None else self.values.astype(np.float32).tobytes())
        return digest.digest()


def header(content: Content) -> Header:
    with _explained():
        image = _peek(content)
    if isinstance(image, Deep):
        return Header((image.shape[1], image.shape[0]), image.shape[2] < 3)
    return Header(image.size, is_grey(image))


def extent(content: Content) -> tuple[str, Range | None] | None:
    """A deep image's type, and its lowest and highest value. Other images are not decoded."""
    with _explained():
        image = _peek(content)
        return (image.type, image.extent()) if isinstance(image, Deep) else None


def decode(content: Content, ranges: Ranges | None = None, version: int = 2) -> Decoded:
    """Without `ranges`, a deep image is scaled as a set of one. `version` is `data.reader_version`."""
    with _explained():
        image, values = _peek(content, version), None
        if isinstance(image, Deep):
            ranges = deep.choose_ranges([(image.type, image.extent())]) if ranges is None else ranges
            values = image.values()
            picture, changes = _in_srgb(image.in_eight_bits(values, ranges), image.profile)
            changes |= Change.SCALED_TO_8_BITS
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


def is_grey(image: Image.Image) -> bool:
    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (Unreadable, RangeNeeded, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Unreadable("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"more than the limit of {MAX_PIXELS:,} pixels") from None
    except NotImplementedError as error:
        raise Unreadable(str(error)) from None
    except Exception as error:  # decoders raise every kind of exception on damaged files
        raise Unreadable(f"damaged: {error}") from None


def _peek(content: Content, version: int = 2) -> Image.Image | Deep:
    """Read the header alone."""
    if isinstance(content, np.ndarray):
        image = _from_array(content)
    elif version == 1 and isinstance(content, bytes):
        image = _open(content)
    elif isinstance(content, Image.Image):
        image = _whole(content, b"")
    elif content.startswith(deep.TIFF_STARTS):
        image = deep.from_tiff(content) or _open(content)
    else:
        image = _whole(_open(content), content)
    height, width = image.shape[:2] if isinstance(image, Deep) else image.size
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not height * width:
        raise Unreadable("it has no pixels")
    return image


def _from_array(values: np.ndarray) -> Image.Image | Deep:
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[2] > 4 or values.dtype.kind not in "buif":
        raise Unreadable(f"{list(values.shape)} values of {values.dtype} are not an image")
    if values.dtype == bool:
        values = values * np.uint8(255)
    if values.dtype == np.uint8:
        return Image.frombytes(deep.MODES[values.shape[2]], values.shape[1::-1], values.tobytes())
    return Deep(values.shape, deep.type_name(values.dtype), lambda: values)


def _whole(image: Image.Image, content: bytes) -> Image.Image | Deep:
    """Read a deep image at full depth. Pillow would cut colour to 8 bits, and clip grey to white."""
    if image.width * image.height > MAX_PIXELS or not (found := deep.whole_values(image, content)):
        return image
    channels, type, load = found
    return Deep(
        (image.height, image.width, channels),
        type,
        load,
        profile=image.info.get("icc_profile"),
        orientation=_orientation(image) if b"eXIf" in content else 1,  # asking would decode it
        more_frames=_is_animated(image),
    )


def _is_animated(image: Image.Image) -> bool:
    return getattr(image, "is_animated", False) and image.format != "MPO"  # whose extras are previews


def _open(content: bytes) -> Image.Image:
    if not content:
        raise Unreadable("the file is empty")
    try:
        return Image.open(BytesIO(content), formats=FORMATS)
    except Exception:
        if content[4:11] != b"ftypavi":
            raise
    # The AVIF decoder gives up at a malformed EXIF block, but passes over one of an unknown type.
    return Image.open(BytesIO(content.replace(b"Exif", b"skip", 1)), formats=FORMATS)


def _orientation(image: Image.Image) -> int:
    """Unlike `ImageOps.exif_transpose`, this survives a malformed EXIF block."""
    with suppress(Exception):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _scaled_by_type(image: Image.Image) -> Image.Image:
    """Deep grey under reader version 1, which runs that began with it must go on seeing."""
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
