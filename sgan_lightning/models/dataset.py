"""A generated data set: which class each image gets, and the files that describe the set."""

import csv
import heapq
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from itertools import repeat
from pathlib import Path
from typing import Any, TypeAlias

from sgan_lightning.errors import UserError
from sgan_lightning.files import locked, replacing, spreadsheet_text, write_text
from sgan_lightning.models.conditioning import Label, class_weights
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.outputs import Record, differences
from sgan_lightning.models.points import Seed
from sgan_lightning.models.space import LatentSpace

SETTINGS_FILE = "generated.json"
SHARD_IMAGES = 1000
MAX_COUNT = 100_000_000  # shards have five digits
Shares: TypeAlias = Mapping[Any, float] | str | None


class DatasetPlan:
    """Yields the path and seed of each image. Only the images on disk record how far the work has come."""

    def __init__(self, model: LatentSpace, count: int, shares: Shares, label: Label, record: Record) -> None:
        if not 1 <= count <= MAX_COUNT:
            raise UserError(f"The count must be from 1 to {MAX_COUNT:,}.")
        classes, chosen = model.spec.classes, None if label is None else model.resolve_label(label)
        self.model, self.count, self.label = model, count, label
        self.has_vectors = isinstance(chosen, tuple) or model.label_sample is not None
        self.shares: dict[int, Fraction] = {}
        if shares is not None:
            if self.has_vectors or not classes:
                raise UserError(
                    "Shares are for a model of classes. This one takes label vectors or no label."
                )
            self.shares = class_weights(classes, shares)
        elif not self.has_vectors:
            indices = [chosen] if isinstance(chosen, int) else range(len(classes))
            self.shares = {index: Fraction(1, len(indices)) for index in indices}
        by_name = {classes[index]: str(share) for index, share in self.shares.items()}
        self.settings: dict[str, Any] = {"synthetic": True, **record, "shares": by_name}
        if isinstance(chosen, tuple):
            self.settings["label"] = model.label_name(chosen)

    def __iter__(self) -> Iterator[tuple[str, Seed]]:
        for seed, index in zip(range(self.count), class_order(self.shares), strict=False):
            label = self.model.resolve_label(self.label, seed) if self.has_vectors else index
            yield _name(seed), Seed(seed, label)

    @contextmanager
    def writing(self, out: Path) -> Iterator[None]:
        """Lock the folder, which must be empty or hold the beginning of this very set."""
        if (out / SETTINGS_FILE).is_file():
            with damage_reported(out / SETTINGS_FILE):
                found = dict(json.loads((out / SETTINGS_FILE).read_bytes()))
            if found != self.settings:
                raise UserError(f"{out} {differences(found, self.settings)}. Choose another folder.")
            if any(path >= out / _name(self.count) for path in out.glob("*/seed*.png")):
                raise UserError(
                    f"{out} already holds more than {self.count:,} images. Choose another folder."
                )
        elif any(not path.name.startswith(".") for path in out.glob("*")):
            raise UserError(f"{out} holds other files, which would be mixed in. Choose an empty folder.")
        with locked(out / ".lock", f"Another process is generating into {out}."):
            for scratch in out.glob("*/.seed*.partial"):  # left by a kill
                scratch.unlink()
            yield

    def write_index(self, out: Path, only_written: bool = False) -> None:
        """Write the settings, metadata.csv and, if that cannot hold the labels as they are, dataset.json.

        A name that a spreadsheet would run as a formula gets an apostrophe. Its column then takes a title
        that no reader of labels knows, so that they turn to dataset.json for the exact names.
        """

        def listed() -> Iterator[tuple[str, Seed]]:
            return (each for each in self if not only_written or (out / each[0]).exists())

        write_text(out / SETTINGS_FILE, json.dumps(self.settings, indent=2) + "\n")
        classes = [] if self.has_vectors else list(self.model.spec.classes)
        shown = [spreadsheet_text(name) for name in classes]
        with replacing(out / "metadata.csv") as path, path.open("w", encoding="utf-8", newline="") as file:
            table, title = csv.writer(file), "label" if shown == classes else "shown_as"
            table.writerow(["file_name", "seed", *([title] if classes else [])])
            for name, (seed, label) in listed():
                table.writerow([name, seed, *([shown[label]] if isinstance(label, int) else [])])
        if shown != classes or self.has_vectors:
            pairs = (
                json.dumps([name, classes[at] if isinstance(at, int) else at]) for name, (_, at) in listed()
            )
            with replacing(out / "dataset.json") as scratch, scratch.open("w", encoding="utf-8") as file:
                file.write('{"labels": [\n' + next(pairs, ""))
                file.writelines(f",\n{pair}" for pair in pairs)
                file.write("\n]}\n")


def _name(seed: int) -> str:
    return f"{seed // SHARD_IMAGES:05d}/seed{seed:08d}.png"


def class_order(shares: dict[int, Fraction]) -> Iterator[int | None]:
    """Yield classes without end, in proportion wherever the list is cut, so that a set can be extended.

    This is Sainte-Laguë's rule for seats: the next goes to the least (2 · held + 1) / share.
    """
    if not shares:
        yield from repeat(None)
    queue = sorted((1 / share, index) for index, share in shares.items())
    while True:
        claim, index = queue[0]
        yield index
        heapq.heapreplace(queue, (claim + 2 / shares[index], index))
