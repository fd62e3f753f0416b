"""Converts colours to sRGB: by LittleCMS for profiles, and by ffmpeg for the tags that video also uses."""

import subprocess
from collections.abc import Callable
from functools import lru_cache, partial
from io import BytesIO

import imagecodecs
import numpy as np
import pi_heif
from imageio_ffmpeg import get_ffmpeg_exe
from PIL import Image, ImageCms

from sgan_lightning.errors import UserError

# ffmpeg's names for the codes of ITU-T H.273 that look wrong if they are taken for sRGB.
PRIMARIES = {9: "bt2020", 11: "smpte431", 12: "smpte432"}
TRANSFERS = {8: "linear", 16: "smpte2084", 18: "arib-std-b67"}
HDR = ("smpte2084", "arib-std-b67")
SRGB_CHROMATICITY = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)  # x and y of white, red, green, blue


def srgb_filters(primaries: str | None, transfer: str | None) -> list[str]:
    """Return the ffmpeg filters that bring such pixels to sRGB. HDR is tone-mapped on the way."""
    if primaries not in PRIMARIES.values() and transfer not in TRANSFERS.values():
        return []
    if primaries in (None, "unknown", "reserved"):
        primaries = "bt2020" if transfer in HDR else "bt709"
    transfer = transfer if transfer in TRANSFERS.values() else "iec61966-2-1"
    return [
        f"setparams=color_primaries={primaries}:color_trc={transfer}",
        "zscale=t=linear:npl=203,format=gbrpf32le|gbrapf32le,zscale=p=bt709",
        *(["tonemap=mobius:desat=0"] if transfer in HDR else []),
        "zscale=t=iec61966-2-1,format=gbrp|gbrap",
    ]


@lru_cache(maxsize=16)
def profile_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    """Return the transform from an ICC profile to sRGB. Without its one-pixel cache, threads can share it."""
    profiles = ImageCms.ImageCmsProfile(BytesIO(profile)), ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(*profiles, mode, "RGB", flags=ImageCms.Flags.NOCACHE)


def tagged_loader(image: Image.Image, content: bytes) -> Callable[[], np.ndarray] | None:
    """If a file's tags give another colour space, return a function that reads it as 8-bit sRGB."""
    info, bits, convert = image.info, 16, None
    if image.format == "PNG":  # Pillow passes over the cICP chunk
        codes = content[: image.tile[0].offset].partition(b"\0\0\0\4cICP")[2][:2]  # type: ignore[attr-defined]
    elif image.format in ("AVIF", "HEIF") and not info.get("icc_profile"):
        info = pi_heif.open_heif(content).info if image.format == "AVIF" else info
        tags, bits = info.get("nclx_profile", {}), info["bit_depth"]
        codes = bytes([tags.get("color_primaries", 1), tags.get("transfer_characteristics", 1)])
    else:
        return None
    if codes and (filters := srgb_filters(({1: "bt709"} | PRIMARIES).get(codes[0]), TRANSFERS.get(codes[1]))):
        convert = partial(_by_ffmpeg, filters)
    elif info.keys() & {"gamma", "chromaticity"} and not (codes or info.get("icc_profile") or "srgb" in info):
        gamma, chromaticity = info.get("gamma") or 1 / 2.2, info.get("chromaticity", SRGB_CHROMATICITY)
        # Many programs write sRGB with the gamma 1/2.2, its nearest power.
        if not np.allclose((gamma, *chromaticity), (1 / 2.2, *SRGB_CHROMATICITY), atol=0.005):
            convert = partial(_by_littlecms, gamma, chromaticity)
    return convert and partial(_converted, convert, image, content, bits)


def _converted(
    convert: Callable[[np.ndarray], np.ndarray], image: Image.Image, content: bytes, bits: int
) -> np.ndarray:
    """Convert at the file's full depth, since 8 bits of linear or HDR values lose the shadows."""
    if image.format == "HEIF":
        values = np.asarray(pi_heif.open_heif(content, convert_hdr_to_8bit=False, hdr_to_16bit=False))
    elif image.format == "PNG":
        values = imagecodecs.png_decode(content)
    else:
        values = imagecodecs.avif_decode(content, index=0)
    values = np.atleast_3d(values)
    white = 255 if values.dtype == np.uint8 else 2**bits - 1
    colours, alpha = np.split(values * np.float32(65535 / white), [1 if values.shape[2] < 3 else 3], 2)
    rgb = convert(np.broadcast_to(colours, (*values.shape[:2], 3)).round().astype(np.uint16))
    return np.dstack([rgb[..., : colours.shape[2]], (alpha / 257).round().astype(np.uint8)])


def _by_littlecms(gamma: float, chromaticity: tuple[float, ...], rgb: np.ndarray) -> np.ndarray:
    white, primaries = chromaticity[:2], chromaticity[2:]
    profile = imagecodecs.cms_profile("rgb", whitepoint=white, primaries=primaries, gamma=1 / gamma)
    srgb = imagecodecs.cms_profile("srgb")
    return imagecodecs.cms_transform(rgb, profile, srgb, colorspace="rgb", outcolorspace="rgb", outdtype="u1")


def _by_ffmpeg(filters: list[str], rgb: np.ndarray) -> np.ndarray:
    height, width, _ = rgb.shape
    command = f"-v error -f rawvideo -pix_fmt rgb48 -s {width}x{height} -i - -vf {','.join(filters)}"
    command += " -f rawvideo -pix_fmt rgb24 -"
    done = subprocess.run([get_ffmpeg_exe(), *command.split()], input=rgb.tobytes(), capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip() or f"its status was {done.returncode}"
        raise UserError(f"ffmpeg failed to convert an image's colours: {cause}.")
    return np.frombuffer(done.stdout, np.uint8).reshape(rgb.shape)
