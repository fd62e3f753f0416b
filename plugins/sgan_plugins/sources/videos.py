"""The frames of a video, or of a folder of them, through the ffmpeg that imageio-ffmpeg brings."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from sgan_lightning.console import say
from sgan_lightning.data import DataSettings, Listing, Unreadable, cache
from sgan_lightning.data.decoding import MAX_PIXELS, Content
from sgan_lightning.errors import UserError
from sgan_plugins.sources.folder import VIDEOS, Folder, is_set_of

# The content decides the format, but only among these: a playlist would open other files and addresses.
CONTAINERS = "mov,matroska,avi,mpeg,mpegvideo,mpegts,asf,flv,ogg"
# Phones film in HDR, which looks washed out unless it is brought to sRGB's range and primaries.
TONE_MAP = (
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:desat=0,zscale=t=iec61966-2-1"
)


class Survey(NamedTuple):
    frames: int
    hdr: bool
    complaint: str  # ffmpeg's, if the video is damaged


class Videos(Folder):
    """A frame is named VIDEO/NUMBER. Images among the videos are read too."""

    priority = -2
    sequential = True
    options = ("split", "fps")

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        return (bool(settings.fps) and super().accepts(location, settings)) or is_set_of(
            VIDEOS, location, settings
        )

    def __init__(self, location: Path, settings: DataSettings) -> None:
        super().__init__(location, settings)
        self._video, self._number = "", -1
        self._frames: Iterator[np.ndarray] | None = None
        self._frame: np.ndarray | None = None

    def images_in(self, file: str) -> list[str]:
        """A video that gives no frame is listed itself, so that it is reported as broken."""
        if not file.lower().endswith(VIDEOS):
            return super().images_in(file)
        return [f"{file}/{number:07d}" for number in range(self._survey(file).frames)] or [file]

    def paths_of(self, name: str) -> list[str]:
        video = name.rpartition("/")[0]
        return [name, video] if name.rpartition("/")[2].isdecimal() else [name]

    def scan(self) -> Listing:
        listing, fps = super().scan(), self.settings.fps
        notes = [f"Videos: {fps:g} frames a second" if fps else "Videos: every frame; data.fps takes fewer"]
        for video in dict.fromkeys(
            name.rpartition("/")[0] for name in listing.names if name[-7:].isdecimal()
        ):
            count, _, complaint = self._survey(video)
            if complaint:
                notes.append(f"{video} is damaged, and gives {count:,} frames: {complaint}")
        if not any(self.paths_of(name)[-1].lower().endswith(VIDEOS) for name in listing.names):
            raise UserError(f"data.fps is set, but {self.settings.source} holds no videos. Set it to null.")
        return replace(listing, notes=[*listing.notes, *notes])

    def identity(self, listing: Listing, names: list[str]) -> str:
        return cache.key(super().identity(listing, names), self.settings.fps)

    def read(self, name: str) -> Content:
        if name.lower().endswith(VIDEOS):
            raise Unreadable(f"not a readable video: {self._survey(name).complaint or 'it has no frames'}")
        video, _, number = name.rpartition("/")
        if not number.isdecimal():
            return super().read(name)
        if self._frames is None or video != self._video or int(number) < self._number:
            self._video, self._number = video, -1
            self._frames = _frames(self.root / video, self.settings.fps, self._survey(video).hdr)
        while self._number < int(number):
            self._frame, self._number = next(self._frames, None), self._number + 1
        if self._frame is None:
            raise Unreadable("the video ends before it")
        return self._frame

    def _survey(self, video: str) -> Survey:
        path, fps = self.root / video, self.settings.fps
        if not path.is_file():
            return Survey(0, False, "missing, or a link to nothing")
        name = cache.key("video", cache.checksum(path), fps)
        return Survey(*cache.memoized(name, lambda: _survey(path, fps)))

    def _checksum(self, file: str) -> str:
        return super()._checksum(file) if (self.root / file).is_file() else "missing"


def _survey(path: Path, fps: float | None) -> Survey:
    """Count the frames by decoding them all, since headers misstate the number."""
    say(f"Counting the frames of {path.name}")
    with _ffmpeg(path, fps, "scale=1:1:flags=neighbor", "-pix_fmt gray -f rawvideo") as (output, log):
        count = len(output.read())
        log.seek(0)
        text = log.read().decode(errors="replace")
    complaints = re.findall(r"\[(?:error|fatal)\] (.*\w)", text)
    hdr = re.search(r"Stream #0.*Video: .*(smpte2084|arib-std-b67)", text)
    return Survey(count, bool(hdr), complaints[-1] if complaints else "")


def _frames(path: Path, fps: float | None, hdr: bool) -> Iterator[np.ndarray]:
    """Upright and with square pixels. The flags ask for the same values on any processor."""
    scale = "scale=round(iw*sar):ih:flags=bicubic+bitexact+accurate_rnd+full_chroma_int"
    scale = f"{TONE_MAP},format=gbrp,{scale}" if hdr else scale
    with _ffmpeg(path, fps, scale, "-pix_fmt rgb24 -c:v ppm -f image2pipe") as (output, _):
        while output.readline():  # a PPM header is P6, the size and 255, each on a line
            width, height = map(int, output.readline().split())
            output.readline()
            yield np.frombuffer(output.read(3 * width * height), np.uint8).reshape(height, width, 3)


@contextmanager
def _ffmpeg(path: Path, fps: float | None, scale: str, output: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    from imageio_ffmpeg import get_ffmpeg_exe

    # The first frame of each interval. Unlike the `fps` filter, this never repeats one.
    # Containers round times to a millisecond, so a frame that is due may come that much early.
    interval = f"floor(({{}}-start_t+0.001)*{fps})"
    select = (
        f"select='isnan(prev_selected_t)+gt({interval.format('t')},{interval.format('prev_selected_t')})',"
    )
    guards = f"-protocol_whitelist file -format_whitelist {CONTAINERS} -max_pixels {MAX_PIXELS}"
    command = [
        get_ffmpeg_exe(),
        *f"-nostdin -nostats -v level+info {guards} -i".split(),
        f"file:{path}",
        "-map",
        "0:V:0",
    ]
    command += ["-vf", f"{select if fps else ''}{scale}", "-fps_mode", "passthrough", *output.split(), "-"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as ffmpeg,
    ):
        assert ffmpeg.stdout is not None
        try:
            yield ffmpeg.stdout, log
        finally:
            ffmpeg.kill()
