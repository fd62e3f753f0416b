"""Reads the frames of a video, or of a folder of them, through the ffmpeg that imageio-ffmpeg brings."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from sgan_lightning.console import say
from sgan_lightning.data import DataSettings, Listing, Unreadable, cache
from sgan_lightning.data.colour import HDR, srgb_filters
from sgan_lightning.data.decoding import MAX_PIXELS, Content
from sgan_lightning.errors import UserError
from sgan_plugins.sources.folder import KINDS, kind_of
from sgan_plugins.sources.stacks import Frames

# The content decides the format, but only among these: a playlist would open other files and addresses.
CONTAINERS = "mov,matroska,avi,mpeg,mpegvideo,mpegts,asf,flv,ogg"
SIGNALLED = (137, 143, 255)  # as a shell and ffmpeg itself report a signal
# Makes pixels square. The flags ask for the same values on any processor.
SCALE = "scale=round(iw*sar):ih:flags=bicubic+bitexact+accurate_rnd+full_chroma_int"
TONE_MAP_OF_VERSION_2 = (
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:desat=0,zscale=t=iec61966-2-1"
)


class Videos(Frames):
    """The frames of a video, or of a folder of them."""

    options = ("split", "fps")
    suffixes = KINDS["videos"]

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return kind_of(location, settings) == "videos"

    def __init__(self, location: Path, settings: DataSettings) -> None:
        super().__init__(location, settings)
        self._counts: dict[str, tuple[int, str]] = {}  # each video's frames, and any complaint of ffmpeg's

    def images_in(self, file: str) -> list[str]:
        is_wanted = not self.settings.kind or file.lower().endswith(self.suffixes)
        return super().images_in(file) if is_wanted else []

    def scan(self) -> Listing:
        listing, fps = super().scan(), self.settings.fps
        if fps and not self._counts:
            raise UserError(f"data.fps is set, but {self.settings.source} holds no videos. Set it to null.")
        notes = [f"Videos: {fps:g} frames a second" if fps else "Videos: every frame; data.fps takes fewer"]
        for video, (count, complaint) in self._counts.items():
            if count and complaint:
                notes.append(f"{video} is damaged, and gives {count:,} frames: {complaint}")
        return replace(listing, notes=[*listing.notes, *notes])

    def read(self, name: str) -> Content:
        if name.lower().endswith(self.suffixes):
            self.count(name)
            raise Unreadable(f"not a readable video: {self._counts[name][1] or 'it has no frames'}")
        return super().read(name)

    def count(self, file: str) -> int:
        """Decode every frame, since headers misstate their number. Only a sound video's count is kept."""
        if file not in self._counts:
            name = cache.key("frames", self._checksum(file), self.settings.fps)
            count, complaint = cache.recall(name), ""
            if count is None:
                say(f"Counting the frames of {file}")
                # Two frames may have one time, of which ffmpeg's output would complain.
                filters = ["scale=1:1:flags=neighbor", "setpts='if(N,max(PTS,PREV_OUTPTS+1),PTS)'"]
                output = "-enc_time_base demux -pix_fmt gray -f rawvideo"
                with _ffmpeg(self.root / file, [*self._select(), *filters], output) as (pixels, log):
                    count = len(pixels.read())
                if not (complaint := _complaint(log[0])):
                    cache.memoized(name, lambda: count)
            self._counts[file] = count, complaint
        return self._counts[file][0]

    def frames(self, file: str) -> Iterator[np.ndarray]:
        path, version = self.root / file, self.settings.version
        with _ffmpeg(path, ["showinfo"], "-frames:v 1 -f null") as (_, log):
            pass
        if version < 3:
            is_hdr = re.search(f"Stream #0.*Video: .*({'|'.join(HDR)})", log[0])
            tone_map = [TONE_MAP_OF_VERSION_2, "format=gbrp"] if is_hdr else []
            decoder, filters = "", [*self._select(), *tone_map, SCALE, "format=rgb24"]
        else:
            decoder, filters = _conversion(log[0], self._select())
        with _ffmpeg(path, filters, "-c:v pam -f image2pipe", decoder) as (output, _):
            # A PAM header has seven lines. Its numbers are a version, the width, height and depth, and 255.
            while numbers := re.findall(rb"(\d+)\n", b"".join(output.readline() for _ in range(7)))[1:4]:
                size = int(np.prod(sides := list(map(int, numbers))))
                if len(pixels := output.read(size)) == size:
                    yield np.frombuffer(pixels, np.uint8).reshape(sides[1], sides[0], -1)

    def _select(self) -> list[str]:
        """Take the first frame of each interval. Unlike the `fps` filter, this never repeats a frame."""
        # Containers round times to a millisecond, so a frame that is due may come that much early.
        now, last = (f"floor(({t}-start_t+0.001)*{self.settings.fps})" for t in ("t", "prev_selected_t"))
        return [f"select='isnan(prev_selected_t)+gt({now},{last})'"] if self.settings.fps else []


def _conversion(log: str, select: list[str]) -> tuple[str, list[str]]:
    """Return the decoder and the filters that give whole sRGB frames, from ffmpeg's account of the first."""
    tags = dict(re.findall(r" (color_space|color_primaries|color_trc|s|i):(\S+)", log))
    short, long = sorted(map(int, tags.get("s", "0x0").split("x")))
    colours, scale = srgb_filters(tags.get("color_primaries"), tags.get("color_trc")), SCALE
    if tags.get("color_space") in ("unknown", "reserved"):  # as players assume
        if tags["color_trc"] in HDR or tags["color_primaries"] == "bt2020":
            scale += ":in_color_matrix=bt2020"
        elif long >= 1280 or short > 576:
            scale += ":in_color_matrix=bt709"
    filters = ["bwdif=mode=send_frame"] if tags.get("i", "P") != "P" else []
    filters += [*select, scale, *(["format=gbrp16le|gbrap16le", *colours] if colours else [])]
    # ffmpeg's own decoders pass over the transparency of WebM.
    webm = re.search(r"(?is)Video: vp([89]).*alpha_mode *: 1", log)
    decoder = "" if not webm else "-c:v libvpx" if webm[1] == "8" else "-c:v libvpx-vp9"
    return decoder, [*filters, "format=rgb24|rgba"]


def _complaint(log: str) -> str:
    return ["", *re.findall(r"\[(?:error|fatal)\] (.*\w)", log)][-1]


@contextmanager
def _ffmpeg(
    path: Path, filters: list[str], output: str, decoder: str = ""
) -> Iterator[tuple[IO[bytes], list[str]]]:
    """Yield ffmpeg's output, and a list that holds its log afterwards. Raise `UserError` if it was killed."""
    guards = f"-protocol_whitelist file -format_whitelist {CONTAINERS} -max_pixels {MAX_PIXELS}"
    command = [get_ffmpeg_exe(), *f"-nostdin -nostats -v level+info {guards} {decoder} -i".split()]
    command += [f"file:{path}", "-vf", ",".join(filters)]
    command += f"-map 0:V:0 -fps_mode passthrough {output} -".split()
    log: list[str] = []
    with (
        tempfile.TemporaryFile() as file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file) as job,
    ):
        assert job.stdout is not None
        try:
            yield job.stdout, log
            status = job.wait()
        finally:
            job.kill()
        file.seek(0)
        log.append(file.read().decode(errors="replace"))
    if status < 0 or status in SIGNALLED or (status and not _complaint(log[0])):
        raise UserError(f"ffmpeg was stopped while it read {path} (status {status}). Try again.")
