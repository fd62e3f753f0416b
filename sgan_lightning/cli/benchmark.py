"""`sgan benchmark`."""

import json
from contextlib import nullcontext
from datetime import timedelta
from typing import Annotated

import typer

from sgan_lightning.cli.options import JsonOption
from sgan_lightning.cli.train import Configs


def benchmark(
    configs: Configs,
    steps: Annotated[
        int, typer.Option(min=1, help="How many steps to time. It is rounded up to whole cycles of phases.")
    ] = 32,
    reference: Annotated[
        bool, typer.Option("--reference", help="Use the plain reference operators.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Time an experiment's training and generating, with ADA held at p = 0.5."""
    from sgan_lightning.benchmark import benchmark
    from sgan_lightning.nn import reference_operators

    with reference_operators() if reference else nullcontext():
        result = benchmark(*configs, steps=steps)
    if as_json:
        print(json.dumps(result, indent=2))
        return
    size = "×".join(map(str, result["size"]))
    print(f"{size}, batch {result['batch']}, on {result['device']}, CPU threads: {result['threads']}")
    print(
        f"Training    {result['train_images_per_s']:8.1f} images/s ({result['seconds_per_kimg']:.2f} s/kimg)"
    )
    total, startup = timedelta(seconds=round(result["total_seconds"])), result["startup_seconds"]
    print(f"Total time  {total!s:>8} for {result['kimg']:,g} kimg ({startup:.0f} s of start-up, no scores)")
    print(f"Generating  {result['generate_images_per_s']:8.1f} images/s")
    if result["peak_memory_mb"]:
        above = result["memory_above_imports_mb"]
        print(f"Peak memory {result['peak_memory_mb']:8.0f} MB ({above:.0f} above the level after imports)")
    print(
        f"Arithmetic  {result['gflop_per_image']:8.2f} GFLOP an image, at {result['share_of_peak']:.0%} "
        f"of the measured peak of {result['peak_gflop_per_s']:,.0f} GFLOP/s"
    )
    for phase, seconds in result["seconds_per_step"].items():
        replay = {True: "  replayable", False: "  not replayable", None: ""}[result["replayable"].get(phase)]
        print(f"  {phase:<16}{seconds * 1000:8.1f} ms a step{replay}")
