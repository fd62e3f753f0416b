"""`sgan project`."""

import json
from collections import Counter
from enum import StrEnum
from pathlib import Path
from statistics import median
from typing import Annotated, Any

from typer import Argument, Option

from sgan_lightning.cli.options import DeviceOption, ModelArgument, OverwriteOption

TUNE_STEPS = 350  # the paper's


class Space(StrEnum):
    w = "w"
    w_plus = "w+"


def project(
    model: ModelArgument,
    images: Annotated[str, Argument(help="An image, or a folder or other source of them.")],
    out: Annotated[Path, Option(help="The folder to write to.")],
    space: Annotated[Space, Option(help="w edits best; w+ fits closer.")] = Space.w,
    steps: Annotated[
        int | None, Option(min=1, help="Of the search.", show_default="300 to 1,000, by the model's size")
    ] = None,
    label: Annotated[
        str | None, Option("--class", "--label", help="A name or number; by default the nearest.")
    ] = None,
    fit_noise: Annotated[bool, Option(help="Fit the noise maps too, or keep the model's own.")] = True,
    tune: Annotated[bool, Option("--tune", help="Then tune a copy of the model to the images.")] = False,
    tune_steps: Annotated[
        int | None, Option(min=1, help="Tune for this many steps an image.", show_default=str(TUNE_STEPS))
    ] = None,
    attribute: Annotated[bool, Option("--attribute", help="Judge whether the model made each.")] = False,
    seed: Annotated[int, Option(min=0, help="Draws the samples that the search starts from.")] = 0,
    weights: Annotated[
        str | None, Option(help="A file of VGG-16's weights, in place of a 553 MB download.")
    ] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    as_json: Annotated[bool, Option("--json", help="Print the errors as JSON.")] = False,
) -> None:
    """Find the latent that draws an image, for editing or attribution."""
    from sgan_lightning.console import say
    from sgan_lightning.evaluation.weights import weights_option
    from sgan_lightning.latent.projection import write_projections
    from sgan_lightning.models import load

    with weights_option("--weights"):
        report = write_projections(
            load(model, device),
            images,
            out,
            overwrite=overwrite,
            space=space.value,
            steps=steps,
            label=label,
            fit_noise=fit_noise,
            seed=seed,
            tune_steps=tune_steps or (TUNE_STEPS if tune else 0),
            attribute=attribute,
            weights=weights,
        )
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show(report["images"])
    say(
        f"Wrote {out}"
        + (f"; its latents go with {out / 'tuned.safetensors'}" if report["tune_steps"] else "")
    )


def _show(errors: dict[str, dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    words = [key for key in ("class", "verdict") if key in next(iter(errors.values()))]
    numbers = (Column(title, justify="right") for title in ("PSNR, dB", "LPIPS"))
    table = Table(Column("image", overflow="fold"), *numbers, *words, box=None)
    for name, each in errors.items():
        shown = name.encode(errors="replace").decode()
        table.add_row(shown, f"{each['psnr']:.1f}", f"{each['lpips']:.5f}", *(each[key] for key in words))
    if len(errors) > 1:
        psnr, lpips = (median(each[key] for each in errors.values()) for key in ("psnr", "lpips"))
        table.add_row("median", f"{psnr:.1f}", f"{lpips:.5f}", style="bold")
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
    if "verdict" in words and len(errors) > 1:
        verdicts = Counter(each["verdict"] for each in errors.values())
        console.print(", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common()))
