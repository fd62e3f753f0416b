"""Latents as users name them: by seed, by saved file, or by a PNG that `sgan generate` wrote."""

from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.latent.archive import check_model
from sgan_lightning.latent.latents import Latents, latents_of, load_latents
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
    single = isinstance(points, int | Integral | str | Path | Latents)
    listed: list[Any] = [points] if single else list(islice(cast(Iterable[Point], points), MAX_POINTS + 1))
    if not 1 <= len(listed) <= MAX_POINTS:
        raise UserError(f"Give from 1 to {MAX_POINTS:,} seeds or latents.")
    parts = []
    for are_seeds, run in groupby(listed, lambda point: isinstance(point, Integral)):
        if are_seeds:
            parts.append(latents_of(model, list(run), label=label, psi=psi))
        else:
            parts += [_open(model, point) for point in run]
    return parts[0] if len(parts) == 1 else _join(model, parts)


def _open(model: Model, point: str | Path | Latents) -> Latents:
    if isinstance(point, Latents):
        check_model(model, point.model, "The latent")
        return point
    path = user_path(point)
    if path.suffix.lower() != ".png":
        return load_latents(path, model)
    made_by: dict[str, Any] = read_provenance(path) or {}
    if not made_by.get("seed", "").isdecimal():
        raise UserError(f"{path} does not record one seed. `sgan project` finds a latent for any picture.")
    check_model(model, made_by["model"], path)
    psi, layers = float(made_by["psi"]), made_by.get("layers")
    if "cutoff" in made_by:
        layers = range(min(int(made_by["cutoff"]), model.style_generator("truncation").num_ws))
        psi, layers = (psi, layers) if layers else (1, None)
    seeds, centre = [int(made_by["seed"])], made_by.get("centre", "saved")
    return latents_of(model, seeds, label=made_by.get("class"), psi=psi, layers=layers, centre=centre)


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
