"""`sgan benchmark`."""

import json
from contextlib import nullcontext
from typing import Annotated

import typer

from sgan_lightning.cli.inspect import AsJson
from sgan_lightning.cli.train import Configs


def benchmark(
    configs: Configs,
    steps: Annotated[int, typer.Option(min=1, help="Training steps to time, after a warm-up.")] = 32,
    reference: Annotated[
        bool, typer.Option("--reference", help="Use the plain reference operators.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Time an experiment's training and generating, with ADA held at p = 0.5."""
    from sgan_lightning.nn import reference_operators
    from sgan_lightning.runs.benchmark import benchmark

    with reference_operators() if reference else nullcontext():
        result = benchmark(*configs, steps=steps)
    if as_json:
        print(json.dumps(result, indent=2))
        return
    size = "×".join(map(str, result["size"]))
    print(f"{size}, batch {result['batch']}, on {result['device']} with {result['threads']} thread(s)")
    print(
        f"Training    {result['train_images_per_s']:8.1f} images/s ({result['seconds_per_kimg']:.1f} s/kimg)"
    )
    print(f"Generating  {result['generate_images_per_s']:8.1f} images/s")
    if result["peak_memory_mb"]:
        above = result["memory_above_imports_mb"]
        print(f"Peak memory {result['peak_memory_mb']:8.0f} MB ({above:.0f} above the level after imports)")
    print(
        f"Arithmetic  {result['gflop_per_image']:8.2f} GFLOP an image, at {result['share_of_peak']:.0%} "
        f"of the measured peak of {result['peak_gflop_per_s']:,.0f} GFLOP/s"
    )
    for phase, seconds in result["seconds_per_step"].items():
        print(f"  {phase:<16}{seconds * 1000:8.1f} ms a step")
