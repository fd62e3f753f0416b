"""Time the tools on a style-based MODEL, beside the generator's own rate.

python benchmarks/tools.py MODEL [DEVICE]

Loading the model and any download are left out. The first run fetches CLIP (605 MB) and VGG-16 (553 MB).
"""

import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from sgan_lightning import latent, load
from sgan_lightning.allocator import keep_freed_memory
from sgan_lightning.latent.discovery.text import clip_weights
from sgan_lightning.latent.projection import Projector
from sgan_lightning.latent.projection.targets import open_targets
from sgan_lightning.models import Model
from sgan_lightning.nn import full_precision

STEPS = 10


def cpu_seconds() -> float:
    """With the children's, since ffmpeg is one."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def measure(name: str, count: int, work: Callable[[], object]) -> None:
    wall, cpu = time.perf_counter(), cpu_seconds()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    wall, cpu = (time.perf_counter() - wall) / count, (cpu_seconds() - cpu) / count
    print(f"| {name} | {wall:.3g} | {cpu:.3g} |", flush=True)


def time_tools(model: Model, out: Path) -> None:
    size = model.batch_size
    count, batch = 32 * size, latent.latents_of(model, range(size))
    ws = batch.ws
    assert ws is not None
    pixels = model.generate([0])
    print("| Work | Seconds | CPU seconds |\n|---|---|---|")
    with torch.no_grad(), full_precision():
        measure("The generator alone, an image", count, lambda: [model.synthesize(ws) for _ in range(32)])
    measure("`generate`, a PNG", count, lambda: latent.generate(model, range(count), out=out))
    measure(
        "`interpolate`, a frame of an MP4",
        count,
        lambda: latent.interpolate(model, seconds=count / 25, out=out / "walk.mp4"),
    )

    corner = model.spec.width - 1, model.spec.height - 1
    steps = latent.drag_steps(model, 0, [((0, 0), corner)])  # too far to arrive meanwhile
    next(steps)
    measure("`drag`, a step", STEPS, lambda: [next(steps) for _ in range(STEPS)])

    projector = Projector(model, steps=STEPS)
    projector.lpips, clip_weights().path  # loaded before the clock starts
    targets = open_targets(model, pixels)
    measure("`project`, a step, half of them with VGG-16", STEPS, lambda: list(projector.project(targets)))
    measure(
        "`directions --method text`, in all",
        1,
        lambda: latent.directions(model, "text", attribute="a purple flower", against="a flower", out=out),
    )


if __name__ == "__main__":
    keep_freed_memory()
    with TemporaryDirectory() as folder:
        time_tools(load(*sys.argv[1:3]), Path(folder))
