"""`generate`: a PNG for each seed or saved latent, one grid of them, or a whole data set."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor

from sgan_lightning import images, registry
from sgan_lightning.console import progress, say
from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.dataset import DatasetPlan, Shares
from sgan_lightning.models.drawing import FULL, Precision
from sgan_lightning.models.model import AnyModel, Model, Saved, load
from sgan_lightning.models.options import DrawOptions
from sgan_lightning.models.outputs import Record, digest, is_written, png_writer, save_png
from sgan_lightning.models.points import MAX_IMAGES, Points, Seed, list_points, open_points

PLANNED_AT_ONCE = 50_000  # so that a data set of any size takes constant memory
TESTED_AT_ONCE = 32
CopyTest: TypeAlias = Callable[[Tensor], Tensor]  # tells which of some images are copies
Planned: TypeAlias = tuple[str, Seed | Saved]  # an image's path within the folder, and what to draw


def generate(
    model: AnyModel,
    points: Points | None = None,
    *,
    out: str | Path,
    grid: bool = False,
    captions: bool = False,
    count: int | None = None,
    shares: Shares = None,
    drop_copies: str | Path | None = None,
    label: Label = None,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    precision: Precision | None = None,
    **options: Any,
) -> tuple[int, int]:
    """Write images, and return how many files are new and how many were already there.

    Args:
        model: A MODEL, or a loaded one.
        points: The seeds and latents, as for `Model.generate`. The default is seeds 0 to 63.
        out: The folder to write to.
        grid: Write one grid.png in place of a file for each image.
        captions: Write each image's seed and class under it in the grid.
        count: Write a data set of seeds 0 to count - 1. A second call continues or extends it.
        shares: The data set's classes, such as {"cat": 3, "dog": 1}. By default all have equal shares.
        drop_copies: A SOURCE of real images. The data set leaves out what `memorization` calls their copies.
        label: The class of the seeds.
        overwrite: Replace other pictures that are in the way.
        device: Where to draw, as for `load`.
        precision: `auto` or `full`, as for `load`.
        **options: The fields of `DrawOptions`, such as `psi`.
    """
    if count is not None and (points is not None or grid or overwrite):
        raise UserError("--count writes a data set, so it takes neither --seeds nor --grid nor --overwrite.")
    if shares is not None and (count is None or label is not None):
        raise UserError("--shares goes with --count, and in place of --class.")
    if drop_copies is not None and count is None:
        raise UserError("--drop-copies goes with --count.")
    if captions and not grid:
        raise UserError("--captions goes with --grid.")
    listed = list_points(range(64) if points is None else points, MAX_IMAGES)
    writer = _Writer(load(model, device, precision), out_folder(out), options, overwrite)
    if count is not None:
        dataset = DatasetPlan(writer.model, count, shares, label, writer.common)
        are_copies = None
        if drop_copies is not None:
            metric = registry.load("metrics", "memorization")()
            are_copies, dataset.settings["drop_copies"] = metric.copy_test(writer.model, str(drop_copies))
        with dataset.writing(writer.out):
            new = writer.count_missing(dataset)
            dataset.write_index(writer.out)  # first, so that a killed job's images have labels
            written = writer.write_missing(dataset, new, are_copies)
            if are_copies:
                dataset.write_index(writer.out, only_written=True)
                say(f"Left out {new - written:,} of {count:,} images as near copies.")
        return written, count - new
    plan = list(_plan(writer.model, listed, label, options))
    if grid:
        seeds = [point.number for point in listed if isinstance(point, Seed) and point.label is None]
        new = writer.write_grid(plan, seeds, label, captions)
        return new, 1 - new
    plan = writer.distinct(plan)
    new = writer.count_missing(plan)
    writer.write_missing(plan, new)
    return new, len(plan) - new


def write_images(model: AnyModel, out: str | Path, seeds: Points, **options: Any) -> int:
    """Write seed0000.png and so on, and return how many are new. The options are those of `generate`."""
    return generate(model, seeds, out=out, **options)[0]


def write_grid(model: AnyModel, out: str | Path, seeds: Points, **options: Any) -> Path:
    """Write grid.png, and return its path. The options are those of `generate`."""
    generate(model, seeds, out=out, grid=True, **options)
    return out_folder(out) / "grid.png"


def write_dataset(model: AnyModel, out: str | Path, count: int, **options: Any) -> int:
    """Write a data set, and return how many images are new. The options are those of `generate`."""
    return generate(model, out=out, count=count, **options)[0]


def _plan(model: Model, points: Sequence[Any], label: Label, options: dict[str, Any]) -> Iterator[Planned]:
    stems = Counter(point.stem for point in {point for point in points if isinstance(point, Path)})
    for index, point in enumerate(points):
        if isinstance(point, Seed):
            named = "" if point.label is None else f"-{model.label_name(point.label)}"
            suffix = re.sub(r"[^\w.-]+", "_", named)[:80]
            yield f"seed{point.number:04d}{suffix}.png", model.resolve_seed(point, label)
            continue
        (latents,), stem = open_points(model, point, label=label, **options), f"latent{index:04d}"
        if isinstance(point, Path):
            # Every projection's file is latent.npz, so its folder tells them apart.
            stem = f"{point.absolute().parent.name}-{point.stem}" if stems[point.stem] > 1 else point.stem
        for row in range(len(latents)):
            yield f"{stem}-{row:04d}.png" if len(latents) > 1 else f"{stem}.png", Saved(latents[row], row)


class _Writer:
    """Draws planned images into a folder, and leaves out those that are already there."""

    def __init__(self, model: Model, out: Path, options: dict[str, Any], overwrite: bool) -> None:
        self.model, self.out, self.overwrite = model, out, overwrite
        self.options = DrawOptions(**options).checked(model)
        self.common = {"model": model.fingerprint, **self.options.record(model)}
        if model.dtype != FULL:
            self.common["precision"] = model.dtype

    def record(self, source: Seed | Saved) -> Record:
        """Return all that decides an image."""
        if isinstance(source, Seed):
            label = {} if source.label is None else {"class": str(self.model.label_name(source.label))}
            return self.common | {"seed": str(source.number)} | label
        latent = digest(source.latents.inputs, source.latents.labels, *source.latents.noise.values())
        truncation = "psi", "cutoff", "layers", "centre"  # which a latent already holds
        return {key: text for key, text in self.common.items() if key not in truncation} | {"latent": latent}

    def distinct(self, plan: list[Planned]) -> list[Planned]:
        by_name: dict[str, Planned] = {}
        for name, source in plan:
            _, first = by_name.setdefault(name.casefold(), (name, source))
            if first is not source and self.record(first) != self.record(source):
                raise UserError(f"Two different images would be written as {name}. Give them one at a time.")
        return list(by_name.values())

    def count_missing(self, plan: Iterable[Planned]) -> int:
        """Count the images to draw. This raises before anything is written, if another file is in the way."""
        return sum(1 for _ in self._missing(plan))

    def write_missing(self, plan: Iterable[Planned], count: int, are_copies: CopyTest | None = None) -> int:
        """Draw the `count` missing images, and return how many were written because they are no copies."""
        if not count:
            return 0
        missing, written = self._missing(plan), 0
        with progress("Generating", count) as advance, png_writer() as save:
            while some := list(islice(missing, PLANNED_AT_ONCE)):
                drawn = self.model.draw_each([source for _, source, _ in some], self.options)
                for index, pixels, is_copy in _tested(drawn, are_copies):
                    name, source, exists = some[index]
                    if not is_copy:
                        replace, written = self.overwrite or exists, written + 1
                        save(images.to_picture(pixels[0]), self.out / name, self.record(source), replace)
                    advance(1)
        return written

    def _missing(self, plan: Iterable[Planned]) -> Iterator[tuple[str, Seed | Saved, bool]]:
        """Yield each image that must be drawn, and whether a file to replace stands in its place."""
        for name, source in plan:
            exists = (path := self.out / name).exists()
            if not (exists and is_written(path, self.record(source), self.overwrite)):
                yield name, source, exists

    def write_grid(self, plan: list[Planned], seeds: list[int], label: Label, captions: bool) -> int:
        """Write grid.png, and return 1 if it is new. `seeds` are the planned ones that named no class."""
        self.model.check_grid(len(plan))
        path, record = self.out / "grid.png", self.common | ({"captions": "true"} if captions else {})
        if len(seeds) == len(plan):
            record["seed"] = _as_ranges(seeds)
            record |= {} if label is None else {"class": str(self.model.label_name(label))}
        else:
            records = repr([sorted(self.record(each).items()) for _, each in plan])
            record["latent"] = hashlib.sha256(records.encode()).hexdigest()[:16]
        if (exists := path.exists()) and is_written(path, record, self.overwrite):
            return 0
        cells = {}
        with progress("Generating", len(plan)) as advance:
            for index, pixels in self.model.draw_each([source for _, source in plan], self.options):
                cells[index] = pixels.clone()
                advance(1)
        pixels = torch.cat([cells[index] for index in range(len(plan))])
        if captions:
            picture = images.captioned_cells(pixels, [self._caption(*image) for image in plan])
        else:
            picture = images.to_picture(images.grid(pixels))
        save_png(picture, path, record, self.overwrite or exists)
        return 1

    def _caption(self, name: str, source: Seed | Saved) -> str:
        """Return SEED:CLASS, as it can be typed. The font is Latin, so other names give way to numbers."""
        if isinstance(source, Saved):
            return name.removesuffix(".png").encode("ascii", "replace").decode()
        if source.label is None:
            return str(source.number)
        label = str(self.model.label_name(source.label))
        return f"{source.number}:{label if label.isascii() and label.isprintable() else source.label}"


def _tested(
    drawn: Iterator[tuple[int, Tensor]], are_copies: CopyTest | None
) -> Iterator[tuple[int, Tensor, bool]]:
    """Yield each drawn image with whether it is a copy."""
    if are_copies is None:
        yield from ((index, pixels, False) for index, pixels in drawn)
        return
    while batch := {index: pixels.clone() for index, pixels in islice(drawn, TESTED_AT_ONCE)}:
        yield from zip(batch, batch.values(), are_copies(torch.cat([*batch.values()])).tolist(), strict=True)


def _as_ranges(seeds: Sequence[int]) -> str:
    """Write seeds as the command line takes them, such as 0-63,100."""
    runs = ([seed for _, seed in run] for _, run in groupby(enumerate(seeds), lambda at: at[1] - at[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
