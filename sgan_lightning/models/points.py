"""Latents as users name them: seeds, SEED:CLASS, tensors, saved files, and PNGs that `generate` wrote."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sgan_lightning.data.decoding import SUFFIXES
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.models.archive import check_file
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.latents import (
    Latents,
    for_model,
    from_tensor,
    latents_of,
    load_latents,
    with_noise,
)
from sgan_lightning.models.outputs import read_record
from sgan_lightning.models.space import LatentSpace

MAX_POINTS = 10_000  # in a tool that holds all their latents at once
MAX_IMAGES = 1_000_000


class Seed(NamedTuple):
    """A seed, and the class that SEED:CLASS gave it, if any."""

    number: int
    label: Label = None


Point: TypeAlias = int | str | Seed | Path | Tensor | Latents
Points: TypeAlias = Point | Iterable[Point]


def parse_numbers(text: str) -> list[int]:
    """Read whole numbers and ranges, such as `0-63,100`."""
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})(?:\s*-\s*(\d{1,18}))?\s*", part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise UserError(f"'{part}' is not a number or a rising range. Write them like 0-63,100.")
        if len(numbers) + len(span) > MAX_IMAGES:
            raise UserError(f"A list takes up to {MAX_IMAGES:,} seeds. For more images, use --count.")
        numbers += span
    return numbers


def list_points(points: Points, most: int = MAX_POINTS) -> list[Seed | Path | Tensor | Latents]:
    """Spell out what a user gave, such as `0-3,7:iris,face.npz`, with an entry for each seed or file."""
    listed = list(islice(_each_point(points), most + 1))
    if not 1 <= len(listed) <= most:
        raise UserError(f"Give from 1 to {most:,} seeds or latents.")
    return listed


def _each_point(given: object) -> Iterator[Seed | Path | Tensor | Latents]:
    given = torch.as_tensor(given) if isinstance(given, np.ndarray) else given
    if isinstance(given, Tensor) and not given.is_floating_point():
        given = given.tolist()
    if isinstance(given, Seed | Path | Tensor | Latents):
        yield given
    elif isinstance(given, Integral):
        yield Seed(int(given))
    elif isinstance(given, str):
        # A comma starts a new entry, unless the text is one file's name or the comma is within a label.
        for part in [given] if os.path.isfile(given) else _entries(given):  # noqa: PTH113  # of any length
            if match := re.fullmatch(r"([\d\s-]*)(?::\s*(.*?)\s*)?", part):
                yield from (Seed(number, match[2]) for number in parse_numbers(match[1]))
            else:
                yield Path(part.strip())
    elif isinstance(given, Iterable):
        for point in given:
            yield from _each_point(point)
    else:
        raise UserError(f"Give seeds, tensors, latents or their files, not a {type(given).__name__}.")


def _entries(text: str) -> list[str]:
    """Split at commas. After SEED:CLASS, words with no suffix or colon go on with the class's name or mix."""
    entries: list[str] = []
    for part in text.split(","):
        is_words = re.fullmatch(r"[^:./]*[^\d\s:./-][^:./]*(=[\d.%\s]*)?", part)
        if is_words and entries and re.match(r"[\d\s-]+:", entries[-1]):
            entries[-1] += f",{part}"
        else:
            entries.append(part)
    return entries


def gather(model: LatentSpace, points: Points, *, label: Label = None, psi: float = 1) -> Latents:
    """Return all the points as one `Latents`, in order. `label` and `psi` apply to seeds and to a bare z."""
    parts = list(open_points(model, points, label=label, psi=psi))
    return parts[0] if len(parts) == 1 else _join(model, parts)


def open_points(
    model: LatentSpace, points: Points, *, label: Any = None, **truncation: Any
) -> Iterator[Latents]:
    """Yield the latents of each file, tensor or run of seeds in turn."""
    for kind, run in groupby(list_points(points), type):
        alike: list[Any] = list(run)
        if kind is Seed:
            labels = [label if own is None else own for _, own in alike]
            yield latents_of(model, [number for number, _ in alike], label=labels, **truncation)
        else:
            yield from (_open(model, point, label, truncation) for point in alike)


def _open(model: LatentSpace, point: Path | Tensor | Latents, label: Any, truncation: Any) -> Latents:
    if isinstance(point, Latents):
        return for_model(model, point)
    if isinstance(point, Tensor):
        return from_tensor(model, point, label, **truncation)
    if point.suffix.lower() in SUFFIXES:
        return _of_picture(model, user_path(point))
    return load_latents(point, model, label=label, **truncation)


def _of_picture(model: LatentSpace, path: Path) -> Latents:
    check_file(path)
    made_by: dict[str, Any] = read_record(path) or {}
    if not made_by.get("seed", "").isdecimal():
        raise UserError(
            f"{path} does not record one seed. Give the .npz that was saved with it, "
            "or find a latent for it with `sgan project`. `sgan edit` takes a photograph as --photo."
        )
    if not model.owns(made_by["model"]):
        raise UserError(
            f"{path} was drawn by the model {made_by['model']}, and this is {model.fingerprint}. "
            f"A PNG records only its seed, {made_by['seed']}: give that, or a saved latent."
        )
    if "translate" in made_by or "rotate" in made_by:
        raise UserError(f"{path} was translated or rotated, which a latent cannot hold. Give its seed.")
    seed, cutoff = int(made_by["seed"]), int(made_by["cutoff"]) if "cutoff" in made_by else None
    truncation = {"cutoff": cutoff, "layers": made_by.get("layers"), "centre": made_by.get("centre", "saved")}
    latent = latents_of(model, [seed], label=made_by.get("class"), psi=float(made_by["psi"]), **truncation)
    return with_noise(model, latent, made_by["noise"], seed)


def _join(model: LatentSpace, parts: Sequence[Latents]) -> Latents:
    def joined(tensors: list[Tensor | None]) -> Tensor | None:
        present = [tensor.to(model.device) for tensor in tensors if tensor is not None]
        return torch.cat(present) if len(present) == len(parts) else None

    def maps(name: str) -> Tensor:
        const = model.generator.get_buffer(name)
        return torch.cat(
            [part.noise.get(name, const).to(const).expand(len(part), 1, -1, -1) for part in parts]
        )

    return Latents(
        ws=joined([part.ws for part in parts]),
        z=joined([part.z for part in parts]),
        labels=torch.cat([part.labels.to(model.device) for part in parts]),
        noise={name: maps(name) for name in {name for part in parts for name in part.noise}},
        model=model.fingerprint,
    )
