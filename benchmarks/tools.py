"""Time the tools on a style-based MODEL, each beside what its networks alone take.

python benchmarks/tools.py MODEL [--counts 200 2000] [--device cpu] [--features resnet18] [--editing]

Start-up is left out: loading, downloads, imports and the real images' features. The targets are a ratio of
at most 1.2 on two CPU cores. --editing also times `drag`, `project` and a text direction, and its first run
fetches CLIP (605 MB) and VGG-16 (553 MB).
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import sgan_lightning
from sgan_lightning.allocator import keep_freed_memory
from sgan_lightning.evaluation import find_extractor
from sgan_lightning.latent import drag_steps, latents_of
from sgan_lightning.models import Model, write_dataset

REALS = 200
EXTRACTED_AT_ONCE = 16
STEPS = 20


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def time_drawing(model: Model, counts: list[int], features: str, out: Path) -> None:
    ws, pixels = latents_of(model, range(model.batch_size)).ws, model.generate(range(EXTRACTED_AT_ONCE))
    extract = find_extractor(features).load(model.spec, model.device)
    generator = torch.no_grad()(partial(model.synthesize, ws)), len(ws)
    extractor = torch.no_grad()(partial(extract, pixels.to(model.device))), len(pixels)
    write_dataset(model, out / "reals", min(max(counts[0], 2 * model.spec.num_classes), REALS))

    def generate(count: int) -> None:
        sgan_lightning.generate(model, range(count), out=out / str(count))

    def interpolate(count: int) -> None:
        sgan_lightning.interpolate(model, seconds=count / 25, out=out / f"{count}.mp4")

    def evaluate(count: int) -> None:
        sgan_lightning.evaluate(model, out / "reals", features=features, samples=count)

    print("| Tool | Images | Seconds | Its networks alone | Ratio |\n|---|---|---|---|---|")
    for tool, networks in (
        (generate, [generator]),
        (interpolate, [generator]),
        (evaluate, [generator, extractor]),
    ):
        tool(2)  # start-up
        for count in counts:
            taken, alone = seconds(partial(tool, count)), 0.0
            for network, batch in networks:
                repeats = -(-min(count, 400) // batch)
                alone += seconds(network, repeats) * count / (repeats * batch)
            print(
                f"| `{tool.__name__}` | {count:,} | {taken:.1f} | {alone:.1f} | {taken / alone:.2f} |",
                flush=True,
            )


def time_editing(model: Model) -> None:
    corner = model.spec.width - 1, model.spec.height - 1
    steps = drag_steps(model, 0, [((0, 0), corner)])  # too far to arrive meanwhile
    project = partial(sgan_lightning.project, model, model.generate([0]))
    prompt = partial(sgan_lightning.directions, model, "text", attribute="a purple flower")
    next(steps), project(steps=1), prompt()  # start-up
    print("\n| Work | Seconds |\n|---|---|")
    print(f"| `drag`, a step | {seconds(partial(next, steps), STEPS) / STEPS:.3g} |")
    print(f"| `project`, {STEPS} steps, 12 with VGG-16 | {seconds(partial(project, steps=STEPS)):.3g} |")
    print(f"| `directions --method text` | {seconds(prompt):.3g} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--counts", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--features", default="resnet18")
    parser.add_argument("--editing", action="store_true")
    given = parser.parse_args()
    keep_freed_memory()
    loaded = sgan_lightning.load(given.model, given.device)
    with TemporaryDirectory() as folder:
        time_drawing(loaded, given.counts, given.features, Path(folder))
    if given.editing:
        time_editing(loaded)
