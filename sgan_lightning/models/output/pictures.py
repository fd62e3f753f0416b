"""A file for each seed, or one grid of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning import images
from sgan_lightning.console import progress
from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder
from sgan_lightning.models.model import Label, Model, check_seeds
from sgan_lightning.models.output.provenance import Provenance, is_written, png_writer, provenance, save_png

MAX_GRID_PIXELS = 2**27  # Pillow refuses to open a picture that is much larger


@dataclass(frozen=True)
class Planned:
    name: str  # within the folder
    seed: int
    label: Label

    def made_by(self, model: Model, common: Provenance) -> Provenance:
        label = {} if self.label is None else {"class": str(model.label_name(self.label))}
        return {**common, "seed": str(self.seed), **label}

    def draw(self, model: Model, batch: Sequence["Planned"], options: dict[str, Any]) -> Tensor:
        """A batch of images that are all of this one's type."""
        seeds, labels = [image.seed for image in batch], [image.label for image in batch]
        return model.generate(seeds, label=labels, **options)


def write_images(
    model: Model, out: str | Path, seeds: Sequence[int], *, label: Label = None, **options: Any
) -> int:
    """seed0000.png and so on; `options` are those of `Model.generate`. Returns how many are new."""
    check_seeds(seeds)
    out = out_folder(out)
    plan = [
        Planned(f"seed{seed:04d}.png", seed, model.resolve_label(label, seed)) for seed in sorted(set(seeds))
    ]
    missing = count_missing(model, out, plan, options)
    write_missing(model, out, plan, missing, options)
    return missing


def write_grid(
    model: Model, out: str | Path, seeds: Sequence[int], *, label: Label = None, **options: Any
) -> Path:
    """grid.png, which it returns."""
    check_seeds(seeds)
    check_grid(model, len(seeds))
    path = out_folder(out) / "grid.png"
    made_by = provenance(model, **options) | {"seed": _as_ranges(seeds)}
    if label is not None:
        made_by["class"] = str(model.label_name(label))
    write_as_grid(model, path, [Planned("", seed, label) for seed in seeds], made_by, options)
    return path


def write_as_grid(
    model: Model, path: Path, plan: Sequence[Planned], made_by: Provenance, options: dict[str, Any]
) -> bool:
    """Write the pictures as one grid, and return whether the file is new."""
    if is_written(path, made_by):
        return False
    pixels = torch.stack([pixels for _, pixels in _drawn(model, plan, len(plan), options)])
    save_png(images.to_picture(images.grid(pixels)), path, made_by)
    return True


def check_grid(model: Model, cells: int) -> None:
    if cells > (most := MAX_GRID_PIXELS // (model.spec.height * model.spec.width)):
        raise UserError(f"A grid holds up to {most:,} images of this size. Give fewer seeds.")


def count_missing(model: Model, out: Path, plan: Iterable[Planned], options: dict[str, Any]) -> int:
    """Count the images to draw. Raises, before anything is written, if any would overwrite a file."""
    return sum(1 for _ in _missing(model, out, plan, provenance(model, **options)))


def write_missing(
    model: Model, out: Path, plan: Iterable[Planned], count: int, options: dict[str, Any]
) -> None:
    if not count:
        return
    common = provenance(model, **options)
    with png_writer() as save:
        for image, pixels in _drawn(model, _missing(model, out, plan, common), count, options):
            save(pixels, out / image.name, image.made_by(model, common))


def _missing(model: Model, out: Path, plan: Iterable[Planned], common: Provenance) -> Iterator[Planned]:
    return (image for image in plan if not is_written(out / image.name, image.made_by(model, common)))


def _drawn(
    model: Model, plan: Iterable[Planned], count: int, options: dict[str, Any]
) -> Iterator[tuple[Planned, Tensor]]:
    with progress("Generating", count) as advance:
        for _, alike in groupby(plan, type):
            while batch := list(islice(alike, model.batch_size)):  # each slice takes the next
                yield from zip(batch, batch[0].draw(model, batch, options), strict=True)
                advance(len(batch))


def _as_ranges(seeds: Sequence[int]) -> str:
    """Seeds in the command line's form: 0-63,100."""
    runs = ([seed for _, seed in run] for _, run in groupby(enumerate(seeds), lambda at: at[1] - at[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
