"""`sgan project`, `directions`, `edit`, `drag` and `blend`. Each passes its options on to a function."""

import json
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Annotated, Any

from rich.console import Console
from rich.table import Column, Table
from typer import Argument, Context, Option

import sgan_lightning
from sgan_lightning.cli import options
from sgan_lightning.cli.options import LAYERS, POINTS, SEEDS
from sgan_lightning.console import say, warn
from sgan_lightning.errors import UserError


def project(
    context: Context,
    model: options.ModelArgument,
    images: Annotated[str, Argument(help="An image, or a folder or other source of them.")],
    out: options.FolderOption,
    space: Annotated[
        str | None,
        Option(metavar="w|w+", help="w edits best, and w+ fits closer.", show_default="w+ with an encoder"),
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            min=0, help="Search for this many steps.", show_default="100 with an encoder, or 300 to 1,000"
        ),
    ] = None,
    label: Annotated[
        str | None, Option("--class", "--label", help="The images' class.", show_default="the nearest")
    ] = None,
    fit_noise: Annotated[bool, Option(help="Fit the noise maps too, or keep the model's own.")] = True,
    tune: Annotated[bool, Option("--tune", help="Then tune a copy of the model to the images.")] = False,
    tune_steps: Annotated[
        int | None, Option(min=1, help="Tune for this many steps an image.", show_default="350")
    ] = None,
    attribute: Annotated[bool, Option("--attribute", help="Judge whether the model made each.")] = False,
    seed: Annotated[int, Option(min=0, help="The seed of the samples that the search starts from.")] = 0,
    weights: Annotated[str | None, Option(help="Read VGG-16 from this file, in place of a download.")] = None,
    overwrite: options.OverwriteOption = False,
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
    as_json: options.JsonOption = False,
) -> None:
    """Find the latent that draws an image."""
    say("Loading the networks")  # at once, since importing PyTorch alone takes seconds
    from sgan_lightning.evaluation.weights import weights_option
    from sgan_lightning.latent import write_projections

    given = {name: value for name, value in context.params.items() if name != "as_json"}
    with weights_option("--weights"):
        report = write_projections(**given)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show_errors(report["images"])
    for name, each in report["images"].items():
        if "warning" in each:
            warn(f"{name}: {each['warning']}")
    say(f"Wrote {out}" + f"; its latents go with {out / 'tuned.safetensors'}" * bool(report["tune_steps"]))


def _show_errors(errors: dict[str, dict[str, Any]]) -> None:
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


def directions(
    context: Context,
    model: options.ModelArgument,
    out: options.FolderOption,
    method: Annotated[str, Option(help="Use ganspace, sefa, dimensions, interfacegan or text.")] = "ganspace",
    count: Annotated[int, Option(min=1, help="Find this many, if the method needs no labels.")] = 8,
    dimensions: Annotated[str | None, Option(help="Take these axes of W, such as 3,10-12.")] = None,
    attribute: Annotated[str | None, Option(help="Lead towards this attribute or prompt.")] = None,
    against: Annotated[str | None, Option(help="Lead away from this.", show_default="all else")] = None,
    keep: Annotated[list[str] | None, Option(help="Leave this attribute as it is. Repeatable.")] = None,
    labels: Annotated[Path | None, Option(help="Learn from a CSV file, or PNGs in class folders.")] = None,
    classifier: Annotated[Path | None, Option(help="Or ask an ONNX classifier for attribute 0, 1...")] = None,
    data: Annotated[str | None, Option(help="Or fit a classifier to these labelled real images.")] = None,
    features: Annotated[str, Option(help="Fit that classifier on this extractor.")] = "resnet18",
    weights: Annotated[str | None, Option(help="Read the extractor, or CLIP, from this file.")] = None,
    layers: Annotated[str | None, Option(help=f"Edit these layers: {LAYERS}.", show_default="all")] = None,
    samples: Annotated[int, Option(help="Learn from this many random latents.")] = 5000,
    shown: Annotated[str, Option("--seeds", help=f"Show these {POINTS}.")] = "0-3",
    label: options.ClassOption = None,
    psi: options.PsiOption = 1,
    overwrite: options.OverwriteOption = False,
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
) -> None:
    """Find directions to edit along, each with a contact sheet."""
    from sgan_lightning.evaluation.weights import weights_option

    with weights_option("--weights"):
        found = sgan_lightning.directions(**context.params)
    for direction in found:
        about, line = direction.about, f"{out / direction.name}.npz"
        if "accuracy" in about:
            line += f": separates {about['accuracy']:.0%} of held-out latents"
        elif "share" in about:
            line += f": {about['share']:.1%} of the variance"
        elif len(rows := about.get("rows", [])) > 1 and not layers:
            line += f": moves layers {rows[0]}-{rows[-1]}"
        say(line)


def edit(
    context: Context,
    model: options.ModelArgument,
    direction: Annotated[Path, Argument(help="A file from `sgan directions`, or an .npy, .npz or .pt.")],
    out: options.FolderOption,
    points: Annotated[
        list[str] | None, Option(*SEEDS, metavar="LIST", help=f"Edit these {POINTS}.", show_default="0-7")
    ] = None,
    photo: Annotated[Path | None, Option(help="Edit this photograph, and keep its size and detail.")] = None,
    pick: Annotated[
        str | None, Option(metavar="NAME|NUMBER", help="Take this one of the file's directions.")
    ] = None,
    strength: Annotated[float, Option(help="Move this far, as in the contact sheet's columns.")] = 2,
    layers: Annotated[str | None, Option(help=f"Edit only these layers: {LAYERS}.")] = None,
    label: options.ClassOption = None,
    psi: options.PsiOption = 1,
    noise: options.NoiseOption = "const",
    steps: Annotated[int, Option(min=0, help="Project the photograph for this many steps.")] = 30,
    weights: Annotated[str | None, Option(help="Read VGG-16 from this file, in place of a download.")] = None,
    overwrite: options.OverwriteOption = False,
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
) -> None:
    """Move seeds or a photograph along a direction."""
    from sgan_lightning.evaluation.weights import weights_option

    context.params["points"] = points or None
    with weights_option("--weights"):
        edited = sgan_lightning.edit(**context.params)
    say(f"Wrote {len(edited):,} edited image{'s' * (len(edited) != 1)} to {out}")


def parse_move(text: str) -> tuple[tuple[float, float], tuple[float, float]]:
    try:
        (x, y), (to_x, to_y) = (map(float, point.split(",")) for point in text.split(":"))
    except ValueError:
        raise UserError(
            f"'{text}' is not a move. Write a handle and its target like 120,80:140,65."
        ) from None
    return (x, y), (to_x, to_y)


def drag(
    context: Context,
    model: options.ModelArgument,
    moves: Annotated[
        list[str],
        Option("--move", metavar="X,Y:X,Y", help="Move a pixel, counted from the top left. Repeatable."),
    ],
    out: options.FolderOption,
    point: Annotated[str, Option(*SEEDS, metavar="ONE", help="A seed, SEED:CLASS or a saved latent.")] = "0",
    mask: Annotated[Path | None, Option(help="A picture that is white where the image may change.")] = None,
    layers: Annotated[
        str | None, Option(help=f"Change these layers: {LAYERS}.", show_default="the first 40%")
    ] = None,
    steps: Annotated[int, Option(min=1, help="Take at most this many steps.")] = 200,
    label: options.ClassOption = None,
    psi: options.PsiOption = 1,
    overwrite: options.OverwriteOption = False,
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
) -> None:
    """Drag points of an image to where you want them."""
    context.params["moves"] = list(map(parse_move, moves))
    last = sgan_lightning.drag(**context.params)
    missed = f"A handle is still {last.distance:.0f} px from its target. Try more --steps or a shorter move."
    say(f"Arrived after {last.number} steps." if last.arrived else missed)
    say(f"Wrote {out / 'dragged.png'} and its latent, dragged.npz")


def blend(
    context: Context,
    base: options.ModelArgument,
    other: Annotated[str, Argument(help="A related model, such as a fine-tuned copy.")],
    layers: Annotated[str, Option(help=f"Take these layers from OTHER: {LAYERS}.")],
    out: Annotated[Path, Option(help="The .safetensors file to write.")],
    amount: Annotated[float, Option(help="Go this far towards OTHER's weights, from 0 to 1.")] = 1,
    overwrite: options.OverwriteOption = False,
    device: options.DeviceOption = "auto",
) -> None:
    """Make a model from the layers of two others."""
    sgan_lightning.blend(**context.params)
    say(f"Wrote {out}")
