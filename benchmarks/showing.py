"""Time a MODEL's web page in Chromium, and its video of a three-minute song.

python benchmarks/showing.py [MODEL] [--only web|song] [--song FILE] [--runtime COPY]

The targets are for `demo` on two idle cores: a folder under 25 MB, a first picture within 5 s, a new one
within 2 times PyTorch's time, and a song in 1.2 times the time of drawing its frames, in constant memory.
"""

import argparse
import resource
import shutil
import time
from collections.abc import Callable
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Thread

import numpy as np
import psutil
import soundfile
import torch
from playwright.sync_api import sync_playwright

import sgan_lightning
from sgan_lightning.allocator import keep_freed_memory
from sgan_lightning.latent import latents_of
from sgan_lightning.models import Model, export

SEEDS, FPS, SONG_SECONDS, RATE = range(1, 41), 25, 180, 44_100
FLAGS = (
    "--disable-gpu --disable-background-networking --disable-component-update --disable-sync --disable-quic"
)
# Types a seed, and gives the milliseconds until its picture is on the canvas.
DRAW = """seed => new Promise(resolve => {
    const form = document.forms[0], canvas = document.querySelector("canvas"), start = performance.now();
    new MutationObserver(() => canvas.ariaBusy === "false" && resolve(performance.now() - start))
        .observe(canvas, {attributes: true});
    form.seed.value = seed;
    form.seed.dispatchEvent(new Event("input", {bubbles: true}));
})"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def timed(work: Callable[[], object]) -> np.ndarray:
    """Return the seconds by the clock, and those of CPU in this process and its children."""

    def now() -> np.ndarray:
        family = psutil.Process(), *psutil.Process().children(recursive=True)
        return np.array([time.perf_counter(), sum(sum(each.cpu_times()[:4]) for each in family)])

    started = now()
    work()
    return now() - started


def row(name: str, seconds: np.ndarray) -> None:
    print(f"| {name} | {seconds[0]:.3g} | {seconds[1]:.3g} |", flush=True)


def time_page(model: Model, folder: Path, runtime: str | None) -> None:
    export(model, "web", folder, runtime=runtime)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder))
    Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as tools:
        page = tools.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS.split()).new_page()
        page.set_default_timeout(300_000)

        def visit() -> None:
            page.goto(f"http://127.0.0.1:{server.server_port}", wait_until="commit")
            page.wait_for_function("() => document.querySelector('fieldset:enabled')", polling=20)

        row("The first picture, with an empty cache", timed(visit))
        delays = []
        _, cpu = timed(lambda: delays.extend(page.evaluate(DRAW, seed) / 1000 for seed in SEEDS))
        row("A new picture in the page", in_page := np.array([median(delays), cpu / len(SEEDS)]))
    model.generate([0])
    in_torch = timed(lambda: [model.generate([seed]) for seed in SEEDS]) / len(SEEDS)
    row("A new picture in PyTorch", in_torch)
    row("Their ratio", in_page / in_torch)
    print(f"| The folder, MB | {sum(each.stat().st_size for each in folder.rglob('*')) / 1e6:.1f} | |")


def write_song(path: Path) -> Path:
    t, random = np.arange(RATE // 2) / RATE, np.random.default_rng(0)
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for _ in range(2 * SONG_SECONDS):
            note = np.sin(2 * np.pi * random.uniform(50, 800) * t) + random.normal(size=len(t)) / 3
            file.write(random.uniform(0.1, 0.4) * note * np.exp(-t / 0.1))
    return path


def time_song(model: Model, song: Path, out: Path) -> None:
    def film(seconds: float) -> np.ndarray:
        return timed(
            partial(sgan_lightning.interpolate, model, audio=song, seconds=seconds, out=out, overwrite=True)
        )

    def peak_mb() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    row("Start-up, with a second of the song", film(1))
    film(SONG_SECONDS / 10)
    short_peak, whole = peak_mb(), film(SONG_SECONDS)
    ws = latents_of(model, range(model.batch_size)).ws
    with torch.no_grad():
        repeats = max(500 // len(ws), 1)
        drawing = timed(lambda: [model.synthesize(ws).shape for _ in range(repeats)])
    drawing *= SONG_SECONDS * FPS / (repeats * len(ws))
    row("The song", whole)
    row("Drawing its frames alone", drawing)
    row("Their ratio", whole / drawing)
    print(f"| Peak MB after a tenth of the song, and after all | {short_peak:.0f}, {peak_mb():.0f} | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="demo")
    parser.add_argument("--only", choices=["web", "song"])
    parser.add_argument("--song", type=Path, help="A recording of three minutes or more.")
    parser.add_argument("--runtime")
    given = parser.parse_args()
    keep_freed_memory()
    loaded = sgan_lightning.load(given.model, "cpu")
    print("| Work | Seconds | CPU seconds |\n|---|---|---|")
    with TemporaryDirectory() as name:
        if given.only != "web":  # first, because exporting would raise the peak of memory
            time_song(loaded, given.song or write_song(Path(name, "song.flac")), Path(name, "song.mp4"))
        if given.only != "song":
            time_page(loaded, Path(name, "site"), given.runtime)
