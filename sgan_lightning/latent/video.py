"""Frames to a video, through the ffmpeg that imageio-ffmpeg brings, or to a folder of PNGs."""

import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.extractors import to_rgb
from sgan_lightning.files import out_folder, refuse_existing, replacing
from sgan_lightning.models.output.provenance import Provenance, generated_files, png_writer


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
    # Hardware decoders refuse tiny frames.
    ".mp4": Container(
        YUV, "-f mp4 -c:v libx264 -crf 17 -movflags +faststart -metadata comment=synthetic", min_side=64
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
    """Frames of `size`, a height and a width, enlarged by a whole `scale`. Making one checks its settings."""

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
        frames = out_folder(path).glob(f"frame{'[0-9]' * 6}.png") if container is FRAMES else [path]
        refuse_existing(frames, overwrite)

    def count_frames(self, seconds: float) -> int:
        if not 1.5 <= seconds * self.fps <= MAX_FRAMES:
            raise UserError(f"The seconds and the frame rate must give from 2 to {MAX_FRAMES:,} frames.")
        return round(seconds * self.fps)

    def write(self, frames: Iterable[Tensor], made_by: Provenance | None = None) -> None:
        """uint8 [C, H, W] each. A video lays transparency over white, and PNGs keep it."""
        if self.container is FRAMES:
            self._write_pngs(frames, made_by or {})
        else:
            self._encode(frames)

    def _write_pngs(self, frames: Iterable[Tensor], made_by: Provenance) -> None:
        # First, so that an interrupted job is never continued by an earlier one's frames.
        for path in generated_files(self.path, r"frame\d{6}\.png"):
            path.unlink()
        with png_writer() as save:
            for index, frame in enumerate(frames):
                enlarged = frame.repeat_interleave(self.scale, 1).repeat_interleave(self.scale, 2)
                save(enlarged, self.path / f"frame{index:06d}.png", made_by)

    def _encode(self, frames: Iterable[Tensor]) -> None:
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
        height, width = self.size
        source = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self.fps} -i -"
        filters = (
            f"scale=iw*{self.scale}:ih*{self.scale}:flags=neighbor,format=rgb24,{self.container.filters}"
        )
        return [program, *source.split(), "-vf", filters, *self.container.arguments.split(), f"file:{target}"]
