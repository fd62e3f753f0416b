"""Latents as users name them: a seed, SEED:CLASS, a saved file, or a PNG that `sgan generate` wrote."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor

from sgan_lightning.data.decoding import SUFFIXES
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.archive import belongs_to, check_file
from sgan_lightning.latent.latents import Latents, for_model, latents_of, load_latents, with_noise
from sgan_lightning.models import Model, load
from sgan_lightning.models.model import Label
from sgan_lightning.models.output.provenance import read_provenance

AnyModel: TypeAlias = Model | str | Path
Point: TypeAlias = int | str | Path | Latents
Points: TypeAlias = Point | Iterable[Point]

MAX_POINTS = 10_000


def opened(model: AnyModel) -> Model:
    return model if isinstance(model, Model) else load(model)


def gather(model: Model, points: Points, *, label: Label = None, psi: float = 1) -> Latents:
    """In the order given. `label` and `psi` apply to seeds; any other point already has its own."""
    parts = list(open_points(model, points, label=label, psi=psi))
    return parts[0] if len(parts) == 1 else _join(model, parts)


def open_points(model: Model, points: Points, *, label: Label = None, psi: float = 1) -> Iterator[Latents]:
    """As `gather`, but a file or a run of seeds at a time."""
    listed = list_points(points, MAX_POINTS)
    for are_seeds, run in groupby(listed, lambda point: as_seed(point) is not None):
        if are_seeds:
            seeds, labels = zip(*(as_seed(point, label) or () for point in run), strict=True)
            yield latents_of(model, seeds, label=list(labels), psi=psi)
        else:
            yield from (_open(model, point, label, psi) for point in run)


def list_points(points: Points, most: int) -> list[Point]:
    given: Any = points.tolist() if isinstance(points, Tensor) else points
    several = isinstance(given, Iterable) and not isinstance(given, str)
    listed = list(islice(given, most + 1)) if several else [given]
    if not 1 <= len(listed) <= most:
        raise UserError(f"Give from 1 to {most:,} seeds or latents.")
    return listed


def as_seed(point: object, label: Label = None) -> tuple[int, Label] | None:
    """A seed and its class, which "7:iris" gives in place of `label`. None for any other point."""
    if isinstance(point, Integral):
        return int(point), label
    match = re.fullmatch(r"(\d{1,18}):(.*)", point) if isinstance(point, str) else None
    return (int(match[1]), match[2].strip()) if match else None


def _open(model: Model, point: object, label: Label, psi: float) -> Latents:
    if isinstance(point, Latents):
        return for_model(model, point)
    if not isinstance(point, str | Path):
        raise UserError(f"Give seeds, latents or their files, not a {type(point).__name__}.")
    path = user_path(point)
    if path.suffix.lower() in SUFFIXES:
        return _of_picture(model, path)
    return load_latents(path, model, label=label, psi=psi)


def _of_picture(model: Model, path: Path) -> Latents:
    check_file(path)
    made_by: dict[str, Any] = read_provenance(path) or {}
    if not made_by.get("seed", "").isdecimal():
        raise UserError(
            f"{path} does not record one seed. Give the .npz that was saved with it, "
            "or find a latent for it with `sgan project`."
        )
    if not belongs_to(model, made_by["model"]):
        raise UserError(
            f"{path} was drawn by the model {made_by['model']}, and this is {model.fingerprint}. "
            f"A PNG records only its seed, {made_by['seed']}: give that, or a saved latent."
        )
    if "translate" in made_by or "rotate" in made_by:
        raise UserError(f"{path} was translated or rotated, which a latent cannot hold. Give its seed.")
    seed, psi, layers = int(made_by["seed"]), float(made_by["psi"]), made_by.get("layers")
    if "cutoff" in made_by:
        layers = range(min(int(made_by["cutoff"]), model.style_generator("truncation").num_ws))
        psi, layers = (psi, layers) if layers else (1, None)
    centre = made_by.get("centre", "saved")
    latent = latents_of(model, [seed], label=made_by.get("class"), psi=psi, layers=layers, centre=centre)
    return with_noise(model, latent, made_by["noise"], seed)


def _join(model: Model, parts: Sequence[Latents]) -> Latents:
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
