"""Measure projection with a MODEL that has an encoder, on its own pictures and on new photographs.

python benchmarks/projection.py MODEL PHOTOS [--count 16] [--long 1000] [--device cpu]

If PHOTOS has a folder for each of the model's classes, the class is checked too. --long adds a search of that
many steps in W without the encoder, which takes minutes for each photograph at 256 px on a CPU.
"""

import argparse
import time
from statistics import median

import sgan_lightning
from sgan_lightning.allocator import keep_freed_memory
from sgan_lightning.data.preparation import spread
from sgan_lightning.latent import encode, render
from sgan_lightning.latent.projection.projector import Projector, open_targets
from sgan_lightning.models import Model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("photos")
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--long", type=int)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    keep_freed_memory()
    model = sgan_lightning.load(given.model, given.device)
    photos, own = open_targets(model, given.photos), model.generate(range(given.count))
    rows = spread(len(photos.names), given.count).tolist()
    folders = [photos.names[row].split("/")[-2:][0] for row in rows]

    for attempt in ("first", "second"):
        started = time.perf_counter()
        render(model, encode(model, own[:1]))
        print(f"The {attempt} likeness takes {time.perf_counter() - started:.2f} s.")

    searches = {"The encoder alone": Projector(model, steps=0), "100 steps from it": Projector(model)}
    if given.long:
        searches[f"{given.long:,} steps in W without it"] = Projector(
            Model(model.generator), steps=given.long
        )
    print(
        "\n| Search | Images | Seconds each | PSNR | Above 30 dB | LPIPS | Right class | Poor |\n"
        + "|---" * 8
        + "|"
    )
    for name, projector in searches.items():
        kinds = {"photographs": (photos.read(rows), folders)}
        if projector.encoder:
            kinds["its own"] = own, [model.label_name(None, seed) for seed in range(len(own))]
        for kind, (pixels, classes) in kinds.items():
            started = time.perf_counter()
            found = list(projector.project(open_targets(model, pixels)))
            cells = [
                f"{(time.perf_counter() - started) / len(found):.1f}",
                f"{median(each.psnr for each in found):.1f}",
                sum(each.psnr > 30 for each in found),
                f"{median(each.lpips for each in found):.4f}",
                sum(each.label == right for each, right in zip(found, classes, strict=True)),
                sum(each.warning is not None for each in found),
            ]
            print(f"| {name} | {len(found)}, {kind} | {' | '.join(map(str, cells))} |", flush=True)
