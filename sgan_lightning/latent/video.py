"""Frames to a file, one at a time, through the ffmpeg that imageio-ffmpeg brings."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.extractors import to_rgb
from sgan_lightning.files import replacing


@dataclass(frozen=True)
class Container:
    filters: str
    arguments: str
    max_fps: int
    min_side: int = 1


CONTAINERS = {
    # A palette for each frame, since one for the whole film would keep every frame in memory.
    # Browsers slow down any frame that is shorter than 20 ms.
    ".gif": Container(
        "split[a][b];[a]palettegen=stats_mode=single:reserve_transparent=0[p];[b][p]paletteuse=new=1",
        "-f gif -loop 0",
        max_fps=50,
    ),
    # What every player takes: H.264 in 4:2:0 with even sides, tagged colours, and its index first.
    # Hardware decoders refuse tiny frames.
    ".mp4": Container(
        "pad=ceil(iw/2)*2:ceil(ih/2)*2,scale=out_color_matrix=bt709,format=yuv420p,"
        "setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709",
        "-f mp4 -c:v libx264 -crf 17 -movflags +faststart -metadata comment=synthetic",
        max_fps=120,
        min_side=64,
    ),
}
MAX_SIDE = 4096


class Video:
    """Frames of `size`, a height and a width, enlarged by a whole `scale`. Making one checks its settings."""

    def __init__(self, path: Path, size: tuple[int, int], fps: float, scale: int = 1) -> None:
        if path.suffix.lower() not in CONTAINERS:
            raise UserError(f"The video's name must end in {' or '.join(CONTAINERS)}, and is {path.name}.")
        self.path, self.size, self.fps = path, size, fps
        self.container = CONTAINERS[path.suffix.lower()]
        if not 0 < fps <= self.container.max_fps:
            raise UserError(f"A {path.suffix} takes a frame rate above 0 and up to {self.container.max_fps}.")
        self.scale = max(scale, -(-self.container.min_side // min(size)))
        if scale < 1 or self.scale * max(size) > MAX_SIDE:
            raise UserError(f"The scale must be 1 or more, and keep the video within {MAX_SIDE} px a side.")

    def write(self, frames: Iterable[Tensor]) -> None:
        """uint8 [C, H, W] each. Transparency is laid over white."""
        with replacing(self.path) as scratch:
            with subprocess.Popen(
                self._command(scratch), stdin=subprocess.PIPE, stderr=subprocess.PIPE
            ) as ffmpeg:
                assert ffmpeg.stdin is not None
                with suppress(BrokenPipeError):  # it has stopped, and says why below
                    for frame in frames:
                        rgb = to_rgb(frame[None].float(), 255)[0].round().byte()
                        ffmpeg.stdin.write(rgb.permute(1, 2, 0).numpy().tobytes())
                _, complaint = ffmpeg.communicate()
            if ffmpeg.returncode:
                raise UserError(f"ffmpeg could not write {self.path}: {complaint.decode(errors='replace')}")

    def _command(self, target: Path) -> list[str]:
        from imageio_ffmpeg import get_ffmpeg_exe

        height, width = self.size
        source = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.fps} -i -"
        filters = (
            f"scale=iw*{self.scale}:ih*{self.scale}:flags=neighbor,format=rgb24,{self.container.filters}"
        )
        output = ["-vf", filters, *self.container.arguments.split(), f"file:{target}"]
        return [get_ffmpeg_exe(), *source.split(), *output]
