"""Latents as users name them: by seed, by saved file, or by a PNG that `sgan generate` wrote."""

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
from sgan_lightning.latent.archive import check_file, check_model
from sgan_lightning.latent.latents import Latents, latents_of, load_latents, with_noise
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
    given: Any = points.tolist() if isinstance(points, Tensor) else points
    several = isinstance(given, Iterable) and not isinstance(given, str)
    listed = list(islice(given, MAX_POINTS + 1)) if several else [given]
    if not 1 <= len(listed) <= MAX_POINTS:
        raise UserError(f"Give from 1 to {MAX_POINTS:,} seeds or latents.")
    for are_seeds, run in groupby(listed, lambda point: isinstance(point, Integral)):
        if are_seeds:
            yield latents_of(model, list(run), label=label, psi=psi)
        else:
            yield from (_open(model, point) for point in run)


def _open(model: Model, point: object) -> Latents:
    if isinstance(point, Latents):
        check_model(model, point.model, "The latent")
        return point
    if not isinstance(point, str | Path):
        raise UserError(f"Give seeds, latents or their files, not a {type(point).__name__}.")
    path = user_path(point)
    return _of_picture(model, path) if path.suffix.lower() in SUFFIXES else load_latents(path, model)


def _of_picture(model: Model, path: Path) -> Latents:
    check_file(path)
    made_by: dict[str, Any] = read_provenance(path) or {}
    if not made_by.get("seed", "").isdecimal():
        raise UserError(
            f"{path} does not record one seed. Give the .npz that was saved with it, "
            "or find a latent for it with `sgan project`."
        )
    check_model(model, made_by["model"], path)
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
