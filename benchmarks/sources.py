"""Times `sgan data` on each kind of source, on Linux: python benchmarks/sources.py [KIND...]"""

import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from imageio_ffmpeg import get_ffmpeg_exe
from PIL import Image

from sgan_lightning.cli.data import data
from sgan_lightning.console import console
from sgan_lightning.data import is_source

COUNTS = (2_000, 20_000)
SHARD = 1_000


def png(image: np.ndarray) -> bytes:
    Image.fromarray(image).save(file := BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def pngs(folder: Path, images: np.ndarray) -> None:
    for index, image in enumerate(images):
        (folder / f"{index}.png").write_bytes(png(image))


def jsonl(folder: Path, images: np.ndarray) -> None:
    pngs(folder, images)
    rows = ({"file_name": f"{index}.png", "label": index % 10} for index in range(len(images)))
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))


def tiffs(folder: Path, images: np.ndarray) -> None:
    for index, image in enumerate(images):
        tifffile.imwrite(folder / f"{index}.tif", image.astype(np.uint16) * 16, photometric="rgb")


def video(folder: Path, images: np.ndarray) -> None:
    options = "-v error -f rawvideo -pix_fmt rgb24 -s 32x32 -i - -pix_fmt yuv420p -preset ultrafast"
    subprocess.run([get_ffmpeg_exe(), *options.split(), folder / "a.mp4"], input=images.tobytes(), check=True)


def webdataset(folder: Path, images: np.ndarray) -> None:
    for start in range(0, len(images), SHARD):
        with tarfile.open(folder / f"{start}.tar", "w") as tar:
            for index in range(start, start + SHARD):
                for kind, content in {"png": png(images[index]), "cls": b"%d" % (index % 10)}.items():
                    member = tarfile.TarInfo(f"{index}.{kind}")
                    member.size = len(content)
                    tar.addfile(member, BytesIO(content))


def zips(folder: Path, images: np.ndarray) -> None:
    for start in range(0, len(images), SHARD):
        with zipfile.ZipFile(folder / f"{start}.zip", "w") as archive:
            for index in range(start, start + SHARD):
                archive.writestr(f"{index % 10}/{index}.png", png(images[index]))


KINDS: dict[str, Callable[[Path, np.ndarray], object]] = {
    "pngs": pngs,
    "jsonl": jsonl,
    "tiffs": tiffs,
    "video": video,
    "npy": lambda folder, images: np.save(folder / "a.npy", images),
    "npz": lambda folder, images: np.savez_compressed(folder / "a.npz", images=images),
    "webdataset": webdataset,
    "zips": zips,
}


def write(kind: str, folder: Path, count: int) -> None:
    KINDS[kind](folder, np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8))


def start(folder: Path) -> tuple[float, float]:
    """CPU seconds, ffmpeg's included, and the MiB that the process's peak grows by."""
    console.quiet = True
    before, times = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, os.times()
    data(str(folder))
    seconds = sum(os.times()[:4]) - sum(times[:4])
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def in_child(function: Callable[..., Any], *arguments: object) -> Any:
    """Forked, so that imports are paid once and each peak is its own."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    is_source("sample")  # imports the plugins
    print("| Source | Images | First start, s | Later starts, s | Memory added, MiB |\n|---|---|---|---|---|")
    for kind in sys.argv[1:] or KINDS:
        for count in COUNTS:
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["SGAN_CACHE"] = f"{scratch}/cache"
                (folder := Path(scratch, "images")).mkdir()
                in_child(write, kind, folder, count)
                (first, memory), (later, _) = in_child(start, folder), in_child(start, folder)
                print(f"| {kind} | {count:,} | {first:.1f} | {later:.2f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
