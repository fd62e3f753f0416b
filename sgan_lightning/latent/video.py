"""Writes frames to a video, through the ffmpeg that imageio-ffmpeg brings, or to a folder of PNGs."""

import signal
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen

from PIL import Image, ImageOps
from torch import Tensor

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, out_folder, replacing
from sgan_lightning.images import to_picture, to_rgb
from sgan_lightning.models.outputs import Record, png_writer, remove_earlier


@dataclass(frozen=True)
class Container:
    filters: str
    arguments: str
    max_fps: int = 120
    min_side: int = 1
    sound: str = ""  # how to encode it, if the container holds any


# What every player takes: 4:2:0 with even sides and tagged colours.
YUV = (
    "scale=out_color_matrix=bt709,format=yuv420p,"
    "setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709"
)
CONTAINERS = {
    # A palette for each frame, since one for the whole film would keep every frame in memory.
    # Browsers slow down any frame that is shorter than 20 ms.
    ".gif": Container(
        "split[a][b];[a]palettegen=stats_mode=single:reserve_transparent=0[p];[b][p]paletteuse=new=1",
        "-f gif -loop 0",
        max_fps=50,
    ),
    # Hardware decoders refuse tiny frames. A slower preset would hold up the drawing.
    ".mp4": Container(
        YUV,
        "-f mp4 -c:v libx264 -preset veryfast -crf 16 -movflags +faststart -metadata comment=synthetic",
        min_side=64,
        sound="-c:a aac -aac_coder fast -b:a 256k",
    ),
    ".webm": Container(
        YUV,
        "-f webm -c:v libvpx-vp9 -crf 20 -b:v 0 -cpu-used 5 -row-mt 1 -metadata comment=synthetic",
        min_side=64,
        sound="-c:a libopus -b:a 192k",
    ),
}
FRAMES = Container("", "")
MAX_SIDE = 4096
MAX_FRAMES = 1_000_000


def ffmpeg_program() -> str:
    from imageio_ffmpeg import get_ffmpeg_exe

    try:
        return str(get_ffmpeg_exe())
    except RuntimeError as error:
        raise UserError(f"{error} Only a folder of frames without sound needs no ffmpeg.") from None


class Video:
    """A video of frames whose height and width are `shape`.

    They are enlarged by a whole `scale`, or else resampled to the width and height `size`, and then
    cropped or padded as `fit` says.
    """

    def __init__(
        self,
        path: Path,
        shape: tuple[int, int],
        fps: float,
        scale: int = 1,
        overwrite: bool = False,
        size: tuple[int, int] | None = None,
        fit: str = "crop",
    ) -> None:
        container = CONTAINERS.get(path.suffix.lower(), FRAMES if path.is_dir() or not path.suffix else None)
        if container is None:
            raise UserError(
                f"The video's name must end in {', '.join(CONTAINERS)}, or in nothing for a folder of "
                f"frames, and is {path.name}."
            )
        self.path, self.shape, self.fps, self.container = path, shape, fps, container
        if not 0 < fps <= container.max_fps:
            raise UserError(f"The frame rate of {path.name} must be above 0 and up to {container.max_fps}.")
        self.scale = max(scale, -(-container.min_side // min(shape)))
        if size is None and (scale < 1 or self.scale * max(shape) > MAX_SIDE):
            raise UserError(f"The scale must be 1 or more, and keep the video within {MAX_SIDE} px a side.")
        if size and not container.min_side <= min(size) <= max(size) <= MAX_SIDE:
            raise UserError(f"Each side of {path.name} must be from {container.min_side} to {MAX_SIDE} px.")
        if size and scale != 1:
            raise UserError("The size and the scale both say how large the video is. Give one of them.")
        if fit not in ("crop", "pad"):
            raise UserError(f"The fit is crop or pad, not '{fit}'.")
        self.overwrite, self.size, self.fit = overwrite, size, fit

    def count_frames(self, seconds: float) -> int:
        if not 1.5 <= seconds * self.fps <= MAX_FRAMES:
            raise UserError(f"The seconds and the frame rate must give from 2 to {MAX_FRAMES:,} frames.")
        return round(seconds * self.fps)

    def write(
        self, frames: Iterable[Tensor], record: Record | None = None, sound: Path | None = None
    ) -> None:
        """Write uint8 [C, H, W] frames. A video lays transparency over white, and PNGs keep it."""
        if sound and not self.container.sound:
            warn(f"{self.path} will follow the sound, but only an .mp4 or a .webm can hold it.")
            sound = None
        if self.container is not FRAMES:
            with claiming([self.path], self.overwrite):
                self._encode(frames, sound)
            return
        paths = [self.path / "frame000000.png", *out_folder(self.path).glob(f"frame{'[0-9]' * 6}.png")]
        with claiming(paths, self.overwrite), png_writer() as save:
            # First, so that an interrupted job is never continued by an earlier one's frames.
            remove_earlier(self.path, r"frame\d{6}\.png")
            for index, frame in enumerate(frames):
                save(self._resized(frame), self.path / f"frame{index:06d}.png", record or {})

    def _resized(self, frame: Tensor) -> Image.Image:
        if self.size is None:
            return to_picture(frame.repeat_interleave(self.scale, 1).repeat_interleave(self.scale, 2))
        resize = ImageOps.fit if self.fit == "crop" else ImageOps.pad
        return resize(to_picture(frame), self.size, Image.Resampling.LANCZOS)

    def _encode(self, frames: Iterable[Tensor], sound: Path | None) -> None:
        with replacing(self.path) as scratch:
            with Popen(self._command(scratch, sound), stdin=PIPE, stderr=PIPE) as ffmpeg:
                assert ffmpeg.stdin is not None
                # Another thread waits for the pipe while this one draws. If ffmpeg stops, it says why below.
                with suppress(BrokenPipeError), ThreadPoolExecutor(1) as pool:
                    sent = pool.submit(ffmpeg.stdin.write, b"")
                    for frame in frames:
                        rgb = frame if len(frame) == 3 else to_rgb(frame[None].float(), 255)[0].round().byte()
                        sent.result()
                        sent = pool.submit(ffmpeg.stdin.write, to_picture(rgb).tobytes())
                    sent.result()
                _, complaint = ffmpeg.communicate()
            # It reports some failed writes and still exits with 0, and a signal leaves no report.
            if (status := ffmpeg.returncode) or complaint:
                said = complaint.decode(errors="replace").replace(f"file:{scratch}", str(self.path)).strip()
                ended = signal.strsignal(-status) if status < 0 else f"it exited with status {status}"
                raise UserError(f"ffmpeg could not write {self.path}: {said[:1000] or ended}")

    def _command(self, target: Path, sound: Path | None) -> list[str]:
        height, width = self.shape
        source = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.fps} -i -".split()
        if sound:
            source += ["-i", f"file:{sound}", *self.container.sound.split()]
        filters = ",".join([*self._resizing(), self.container.filters])
        return [
            ffmpeg_program(),
            *source,
            "-vf",
            filters,
            *self.container.arguments.split(),
            f"file:{target}",
        ]

    def _resizing(self) -> Iterator[str]:
        """Yield the filters that do what `_resized` does, which ffmpeg does faster and off the pipe."""
        width, height = self.size or (self.scale * side for side in reversed(self.shape))
        scale = f"scale={width}:{height}:flags={'lanczos' if self.size else 'neighbor'}"
        if self.size and self.fit == "crop":
            yield f"{scale}:force_original_aspect_ratio=increase,format=gbrp,crop={width}:{height}"
        elif self.size:
            yield f"{scale}:force_original_aspect_ratio=decrease,format=gbrp,pad={width}:{height}:-1:-1"
        else:
            yield f"{scale},format=gbrp"
        right, bottom = width % 2, height % 2
        if self.container.filters == YUV and (right or bottom):  # an odd side repeats its last line
            yield f"pad=iw+{right}:ih+{bottom},fillborders=0:{right}:0:{bottom}:smear"
        yield "setsar=1"
