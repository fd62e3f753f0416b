"""`directions`: every method behind one call, and the folder that it writes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning import console
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import refuse_existing, user_path
from sgan_lightning.latent.archive import read_archive
from sgan_lightning.latent.direction import Direction
from sgan_lightning.latent.discovery import text, unsupervised
from sgan_lightning.latent.discovery.boundaries import Labelled, interfacegan
from sgan_lightning.latent.discovery.classifiers import Classifier, classify, fit_classifier
from sgan_lightning.latent.discovery.labels import Labels, read_labels
from sgan_lightning.latent.discovery.sampling import Sample, draw_sample
from sgan_lightning.latent.editing import captions, sweep
from sgan_lightning.latent.latents import Latents
from sgan_lightning.latent.points import AnyModel, Points, gather, opened
from sgan_lightning.latent.projection.descent import Progress
from sgan_lightning.latent.sheets import captioned, save_picture
from sgan_lightning.models import Model, load
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import Label
from sgan_lightning.models.output.provenance import generated_files
from sgan_lightning.models.reading import RUN_MODEL

METHODS = ("ganspace", "sefa", "dimensions", "interfacegan", "text")
OVERVIEW_ROWS = 16

Found = dict[str, tuple[Tensor, dict[str, Any]]]  # vectors by name, each with what is known of it


def directions(
    model: AnyModel,
    method: str = "ganspace",
    *,
    count: int = 8,
    dimensions: Sequence[int] = (),
    attribute: str | None = None,
    against: str | None = None,
    keep: str | Sequence[str] = (),
    labels: Labels | None = None,
    classifier: Classifier | str | Path | None = None,
    data: str | Path | None = None,
    features: str = "resnet18",
    weights: str | None = None,
    layers: Layers | None = None,
    label: Label = None,
    samples: int = 5000,
    shown: Points = range(4),
    psi: float = 1,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress = console.progress,
) -> list[Direction]:
    """Find directions, the most important first.

    Args:
        model: A MODEL, or a loaded one.
        method: ganspace, sefa, dimensions, interfacegan or text.
        count: How many to find. InterFaceGAN and text find one.
        dimensions: Which axes of W, for that method; by default those that vary most.
        attribute: What the direction leads to: an attribute for InterFaceGAN, or a prompt.
        against: What it leads away from; by default everything else.
        keep: Attributes that it should leave as they are.
        labels: Labelled latents: a CSV file, a folder of class folders, or latents by their class's name.
        classifier: In place of labels, an ONNX file or a function from uint8 images to logits.
        data: In place of either, labelled real images to fit a classifier to. Without any of the three,
            the attributes are a conditional model's own classes.
        features: The extractor that such a classifier is fitted on.
        weights: A local file of CLIP's weights, or of that extractor's, in place of a download.
        layers: Those that the directions edit by default, and whose weights SeFa reads.
        label: Keep to one class.
        samples: How many random latents to learn from.
        shown: The seeds or latents in the contact sheets.
        psi: The truncation of seeds, whether shown or labelled.
        out: A folder for each direction's file and contact sheet.
        overwrite: Replace what an earlier search by this method wrote.
        progress: Given a description and a total, yields a function that advances. It follows a text search.
    """
    model, keep = opened(model), [keep] if isinstance(keep, str) else list(keep)
    sources = sum(source is not None for source in (labels, classifier, data))
    _check_method(model, method, attribute, against, bool(keep or sources), dimensions)
    if sources > 1:
        raise UserError("Give one of labels, a classifier and data.")
    rows = None if layers is None else rows_of(model.style_generator("a choice of layers"), layers)
    title = _file_name(f"{against} to {attribute}" if against else attribute or method)
    examples = gather(model, shown, label=label, psi=psi)
    if out is not None:
        refuse_existing([user_path(out) / f"{title}.png"], overwrite)

    sample = draw_sample(model, samples, label)
    if attribute is None:
        found = _ranked(model, method, sample, rows, count, dimensions)
        found = _signed_as_in_run(model, found, method, rows, label, samples)
    elif method == "text":
        clip = text.CLIP(text.clip_weights(weights), model.device)
        towards = clip.of_text(attribute) - clip.of_text(against or text.NEUTRAL)
        with progress("Following the prompt", text.STEPS) as advance:
            vector = text.text_direction(model, sample, clip, towards, rows, advance)
        found = {title: (vector, {"attribute": attribute, "against": against})}
    else:
        names = [attribute, *filter(None, [against]), *keep]
        if data is not None:
            classifier = fit_classifier(model, data, features, weights, names)
        if classifier is not None:
            labelled = classify(model, sample, classifier, names)
        elif labels is not None:
            labelled = read_labels(model, labels, names, label, psi)
        else:
            labelled = _own_classes(model, sample)
        found = {title: interfacegan(labelled, attribute, against, keep)}

    made = [
        Direction(
            name=name,
            vector=vector,
            layers=rows,
            model=model.fingerprint,
            about={"method": method, **about},
        )
        for name, (vector, about) in found.items()
    ]
    if out is not None:
        _write(model, made, examples, user_path(out), title, overwrite)
    return made


def _check_method(
    model: Model,
    method: str,
    attribute: str | None,
    against: str | None,
    supervised: bool,
    dimensions: Sequence[int],
) -> None:
    if method not in METHODS:
        raise UserError(f"There is no method '{method}'. {suggest(method, METHODS)}")
    if method == "interfacegan" and not attribute:
        raise UserError("InterFaceGAN needs an attribute to find, such as --attribute smiling.")
    if method == "text":
        text.check_prompts(attribute, against)
    elif method != "interfacegan" and (attribute is not None or against):
        raise UserError("--attribute and --against are for --method interfacegan or --method text.")
    if method != "interfacegan" and supervised:
        raise UserError("--keep, --labels, --classifier and --data are for --method interfacegan.")
    if method != "dimensions" and dimensions:
        raise UserError("A choice of dimensions is for --method dimensions.")
    if method in ("ganspace", "dimensions") and not model.has_w:
        raise UserError(f"This model has no W space, which {method} needs. Use sefa, interfacegan or text.")


def _ranked(
    model: Model, method: str, sample: Sample, rows: list[int] | None, count: int, dimensions: Sequence[int]
) -> Found:
    size = sample.codes.shape[1]
    if count < 1 or not all(0 <= axis < size for axis in dimensions):
        raise UserError(f"The count must be 1 or more, and dimensions run from 0 to {size - 1}.")
    if method == "dimensions":
        vectors, shares = unsupervised.dimensions(sample.codes)
        axes = vectors.argmax(1).tolist()
        names, ranks = [f"w{axis:03d}" for axis in axes], [axes.index(axis) for axis in dimensions]
    else:
        vectors, shares = (
            unsupervised.sefa(model, rows) if method == "sefa" else unsupervised.ganspace(sample.codes)
        )
        names, ranks = [f"{method}{rank:02d}" for rank in range(size)], []
    return {
        names[rank]: (sample.spanning(vectors[rank]), {"share": shares[rank].item()})
        for rank in ranks or range(min(count, size))
    }


def _signed_as_in_run(
    model: Model, found: Found, method: str, rows: list[int] | None, label: Label, samples: int
) -> Found:
    """An eigenvector's sign is arbitrary, so a run's checkpoints all take those of the run's own model."""
    if method == "dimensions" or model.path is None:
        return found
    folder = model.path.parent
    run = folder.parent if folder.name == "checkpoints" else folder
    if not all((run / name).is_file() for name in ("run.json", RUN_MODEL)) or model.path == run / RUN_MODEL:
        return found
    latest = load(run, model.device)
    if (latest.spec, latest.generator.settings) != (model.spec, model.generator.settings):
        return found
    references = _ranked(latest, method, draw_sample(latest, samples, label), rows, len(found), ())
    return {
        name: (-vector if vector @ references[name][0] < 0 else vector, about)
        for name, (vector, about) in found.items()
    }


def _own_classes(model: Model, sample: Sample) -> Labelled:
    # z is drawn apart from the class, so says nothing of it.
    if not model.spec.classes or not model.has_w or model.label_sample is not None:
        raise UserError(
            "InterFaceGAN must learn the attribute from something: give --labels, --classifier or --data."
        )
    return Labelled(
        sample.codes, dict(zip(model.spec.classes, 2 * sample.latents.labels.cpu().T - 1, strict=True))
    )


def _file_name(text: str) -> str:
    return re.sub(r"\W+", "-", text.lower()).strip("-")[:80] or "direction"


def _write(
    model: Model, found: list[Direction], shown: Latents, out: Path, title: str, overwrite: bool
) -> None:
    names = [direction.name for direction in found]
    refuse_existing((out / f"{name}{suffix}" for name in names for suffix in (".npz", ".png")), overwrite)
    firsts: list[Tensor] = []
    with console.progress("Drawing contact sheets", len(found)) as advance:
        for direction in found:
            pixels = sweep(model, shown, direction)
            direction.save(out / f"{direction.name}.npz")
            save_picture(model, captioned(pixels.flatten(0, 1), captions()), out / f"{direction.name}.png")
            firsts = [*firsts, pixels[0].clone()][:OVERVIEW_ROWS]
            advance(1)
    if title not in names:
        overview = captioned(torch.cat(firsts), captions(), names[:OVERVIEW_ROWS])
        save_picture(model, overview, out / f"{title}.png")
        if overwrite:
            _remove_earlier(out, found[0].about["method"], names)


def _remove_earlier(out: Path, method: str, kept: Sequence[str]) -> None:
    """The method's other directions, unless the user has renamed them, and their contact sheets."""
    for path in out.glob("*.npz"):
        with suppress(UserError):  # then it is not ours
            if path.stem not in kept and re.fullmatch(rf"({method}|w)\d+", path.stem):
                record = read_archive(path)[1]
                if record.get("name") == path.stem and record.get("about", {}).get("method") == method:
                    for file in (*generated_files(out, rf"{path.stem}\.png"), path):
                        file.unlink()
