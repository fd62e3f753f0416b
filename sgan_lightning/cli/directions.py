"""`sgan directions`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sgan_lightning.cli.options import (
    LAYERS,
    POINTS,
    ClassOption,
    DeviceOption,
    ModelArgument,
    OverwriteOption,
    PsiOption,
    parse_points,
    parse_seeds,
)


def directions(
    model: ModelArgument,
    out: Annotated[Path, Option(help="The folder for the directions and their contact sheets.")],
    method: Annotated[str, Option(help="ganspace, sefa, dimensions, interfacegan or text.")] = "ganspace",
    count: Annotated[int, Option(min=1, help="How many to find, without labels.")] = 8,
    dimensions: Annotated[
        str | None, Option(help="Axes of W, such as 3,10-12.", show_default="the widest")
    ] = None,
    attribute: Annotated[
        str | None, Option(help="What the direction leads to: an attribute, or a prompt.")
    ] = None,
    against: Annotated[str | None, Option(help="What it leads away from.", show_default="all else")] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="NAME", help="An attribute to leave as it is; repeatable.")
    ] = None,
    labels: Annotated[
        Path | None, Option(help="Labelled latents: a CSV file, or generated PNGs in class folders.")
    ] = None,
    classifier: Annotated[
        Path | None, Option(help="Or an ONNX classifier; its attributes are 0, 1, ...")
    ] = None,
    data: Annotated[str | None, Option(help="Or labelled real images, to fit a classifier to.")] = None,
    features: Annotated[str, Option(help="The extractor that it is fitted on.")] = "resnet18",
    weights: Annotated[
        str | None, Option(help="A file of its weights or CLIP's, in place of a download.")
    ] = None,
    layers: Annotated[str | None, Option(help=f"Those to edit: {LAYERS}.", show_default="all")] = None,
    samples: Annotated[int, Option(help="Random latents to learn from.")] = 5000,
    seeds: Annotated[str, Option(help=f"Shown in the sheets: {POINTS}.")] = "0-3",
    label: ClassOption = None,
    psi: PsiOption = 1,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Find directions to edit along, each with a contact sheet."""
    shown, axes = parse_points(seeds), parse_seeds(dimensions) if dimensions else []

    from sgan_lightning import latent, models
    from sgan_lightning.console import say
    from sgan_lightning.evaluation.weights import weights_option

    with weights_option("--weights"):
        found = latent.directions(
            models.load(model, device),
            method,
            count=count,
            dimensions=axes,
            attribute=attribute,
            against=against,
            keep=keep or (),
            labels=labels,
            classifier=classifier,
            data=data,
            features=features,
            weights=weights,
            layers=layers,
            label=label,
            samples=samples,
            shown=shown,
            psi=psi,
            out=out,
            overwrite=overwrite,
        )
    for direction in found:
        about, line = direction.about, f"{out / direction.name}.npz"
        if "accuracy" in about:
            line += f": separates {about['accuracy']:.0%} of held-out latents"
        elif "share" in about:
            line += f": {about['share']:.1%} of the total"
        say(line)
