"""`generate`: a PNG for each seed or saved latent, or one grid of them."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder
from sgan_lightning.latent.latents import Latents, render
from sgan_lightning.latent.points import AnyModel, Point, Points, as_seed, gather, list_points, opened
from sgan_lightning.models import Model
from sgan_lightning.models.model import Label, check_seeds
from sgan_lightning.models.output import pictures
from sgan_lightning.models.output.pictures import Planned
from sgan_lightning.models.output.provenance import Provenance, provenance

MAX_IMAGES = 1_000_000


@dataclass(frozen=True)
class _Saved(Planned):
    latent: Latents | None = None

    def made_by(self, model: Model, common: Provenance) -> Provenance:
        assert self.latent is not None
        digest = hashlib.sha256()
        codes = self.latent.z if self.latent.ws is None else self.latent.ws
        for values in (codes, self.latent.labels, *self.latent.noise.values()):
            digest.update(b"" if values is None else values.numpy(force=True).tobytes())
        shared = {key: common[key] for key in ("model", "noise", "translate", "rotate") if key in common}
        return shared | {"latent": digest.hexdigest()[:16]}

    def draw(self, model: Model, batch: Sequence[Any], options: dict[str, Any]) -> Tensor:
        noise = options.get("noise", "const")
        with model.moved(options.get("translate", (0, 0)), options.get("rotate", 0)):
            return torch.cat([render(model, image.latent, noise=noise, seed=image.seed) for image in batch])


def generate(
    model: AnyModel,
    points: Points = range(64),
    *,
    out: str | Path,
    grid: bool = False,
    label: Label = None,
    **options: Any,
) -> tuple[int, int]:
    """Write each seed or latent as a PNG in `out`, or all as grid.png. Returns the files new and kept.

    `options` are those of `Model.generate`. Truncation and `label` apply to the seeds alone.
    """
    model, out, listed = opened(model), out_folder(out), list_points(points, MAX_IMAGES)
    provenance(model, **options)
    if grid and all(isinstance(point, int) for point in listed):
        existed = (out / "grid.png").exists()
        pictures.write_grid(model, out, [int(str(point)) for point in listed], label=label, **options)
        return int(not existed), int(existed)
    plan = list(_plan(model, listed, label, options.get("psi", 1)))
    if grid:
        pictures.check_grid(model, len(plan))
        common = provenance(model, **options)
        each = repr([sorted(image.made_by(model, common).items()) for image in plan])
        made_by = common | {"latent": hashlib.sha256(each.encode()).hexdigest()[:16]}
        new = pictures.write_as_grid(model, out / "grid.png", plan, made_by, options)
        return int(new), int(not new)
    plan = _distinct(model, plan)
    missing = pictures.count_missing(model, out, plan, options)
    pictures.write_missing(model, out, plan, missing, options)
    return missing, len(plan) - missing


def _plan(model: Model, points: list[Point], label: Label, psi: float) -> Iterator[Planned]:
    stems = [
        Path(point).stem for point in set(points) if isinstance(point, str | Path) and not as_seed(point)
    ]
    for index, point in enumerate(points):
        if found := as_seed(point, label):
            seed, chosen = found
            check_seeds([seed])
            named = f"-{model.label_name(chosen)}" if isinstance(point, str) else ""
            suffix = re.sub(r"[^\w.-]+", "_", named)[:80]
            yield Planned(f"seed{seed:04d}{suffix}.png", seed, model.resolve_label(chosen, seed))
            continue
        latents, stem = gather(model, [point], label=label, psi=psi), f"latent{index:04d}"
        if isinstance(point, str | Path):
            # Every projection's file is latent.npz, so its folder tells them apart.
            path = Path(point).absolute()
            stem = f"{path.parent.name}-{path.stem}" if stems.count(path.stem) > 1 else path.stem
        for row in range(len(latents)):
            yield _Saved(
                f"{stem}-{row:04d}.png" if len(latents) > 1 else f"{stem}.png", row, None, latents[row]
            )


def _distinct(model: Model, plan: list[Planned]) -> list[Planned]:
    by_name: dict[str, Planned] = {}
    for image in plan:
        first = by_name.setdefault(image.name.casefold(), image)
        if first is not image and first.made_by(model, {}) != image.made_by(model, {}):
            raise UserError(
                f"Two different images would be written as {image.name}. Give them one at a time."
            )
    return list(by_name.values())
