"""The files that list a generated data set's images and their classes."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sgan_lightning.files import replacing
from sgan_lightning.models.output.pictures import Planned


def write_index(
    out: Path, plan: Callable[[], Iterator[Planned]], classes: Sequence[str], vectors: bool
) -> None:
    """metadata.csv and, if that cannot hold the labels as they are, dataset.json.

    A name that a spreadsheet would run as a formula gets an apostrophe. Its column then takes a title
    that no reader of labels knows, so that they turn to dataset.json for the exact names.
    """
    shown = [f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name for name in classes]
    altered = shown != list(classes)
    with replacing(out / "metadata.csv") as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file_name", "seed", *(["shown_as" if altered else "label"] if classes else [])])
        for image in plan():
            label = [shown[image.label]] if isinstance(image.label, int) else []
            table.writerow([image.name, image.seed, *label])
    if altered or vectors:
        with replacing(out / "dataset.json") as scratch, scratch.open("w", encoding="utf-8") as file:
            pairs = (
                json.dumps(
                    [image.name, classes[image.label] if isinstance(image.label, int) else image.label]
                )
                for image in plan()
            )
            file.write('{"labels": [\n' + next(pairs))
            file.writelines(f",\n{pair}" for pair in pairs)
            file.write("\n]}\n")
