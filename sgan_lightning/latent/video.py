"""Writes frames to a video, through the ffmpeg that imageio-ffmpeg brings, or to a folder of PNGs."""

import signal
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen

from torch import Tensor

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


# What every player takes: 4:2:0 with even sides and tagged colours.
YUV = (
    "pad=ceil(iw/2)*2:ceil(ih/2)*2,scale=out_color_matrix=bt709,format=yuv420p,"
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
    ),
    ".webm": Container(
        YUV,
        "-f webm -c:v libvpx-vp9 -crf 20 -b:v 0 -cpu-used 5 -row-mt 1 -metadata comment=synthetic",
        min_side=64,
    ),
}
FRAMES = Container("", "")
MAX_SIDE = 4096
MAX_FRAMES = 1_000_000


class Video:
    """A video of frames whose height and width are `size`, enlarged by a whole `scale`."""

    def __init__(
        self, path: Path, size: tuple[int, int], fps: float, scale: int = 1, overwrite: bool = False
    ) -> None:
        container = CONTAINERS.get(path.suffix.lower(), FRAMES if path.is_dir() or not path.suffix else None)
        if container is None:
            raise UserError(
                f"The video's name must end in {', '.join(CONTAINERS)}, or in nothing for a folder of "
                f"frames, and is {path.name}."
            )
        self.path, self.size, self.fps, self.container = path, size, fps, container
        if not 0 < fps <= container.max_fps:
            raise UserError(f"The frame rate of {path.name} must be above 0 and up to {container.max_fps}.")
        self.scale = max(scale, -(-container.min_side // min(size)))
        if scale < 1 or self.scale * max(size) > MAX_SIDE:
            raise UserError(f"The scale must be 1 or more, and keep the video within {MAX_SIDE} px a side.")
        self.overwrite = overwrite

    def count_frames(self, seconds: float) -> int:
        if not 1.5 <= seconds * self.fps <= MAX_FRAMES:
            raise UserError(f"The seconds and the frame rate must give from 2 to {MAX_FRAMES:,} frames.")
        return round(seconds * self.fps)

    def write(self, frames: Iterable[Tensor], record: Record | None = None) -> None:
        """Write uint8 [C, H, W] frames. A video lays transparency over white, and PNGs keep it."""
        if self.container is not FRAMES:
            with claiming([self.path], self.overwrite):
                self._encode(frames)
            return
        paths = [self.path / "frame000000.png", *out_folder(self.path).glob(f"frame{'[0-9]' * 6}.png")]
        with claiming(paths, self.overwrite), png_writer() as save:
            # First, so that an interrupted job is never continued by an earlier one's frames.
            remove_earlier(self.path, r"frame\d{6}\.png")
            for index, frame in enumerate(frames):
                enlarged = frame.repeat_interleave(self.scale, 1).repeat_interleave(self.scale, 2)
                save(to_picture(enlarged), self.path / f"frame{index:06d}.png", record or {})

    def _encode(self, frames: Iterable[Tensor]) -> None:
        with replacing(self.path) as scratch:
            with Popen(self._command(scratch), stdin=PIPE, stderr=PIPE) as ffmpeg:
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

    def _command(self, target: Path) -> list[str]:
        from imageio_ffmpeg import get_ffmpeg_exe

        try:
            program = get_ffmpeg_exe()
        except RuntimeError as error:
            raise UserError(f"{error} Or write a folder of frames, which needs no ffmpeg.") from None
        (height, width), encoding = self.size, self.container.arguments.split()
        source = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.fps} -i -"
        filters = f"scale=iw*{self.scale}:ih*{self.scale}:flags=neighbor,format=rgb24,"
        return [
            program,
            *source.split(),
            "-vf",
            filters + self.container.filters,
            *encoding,
            f"file:{target}",
        ]
