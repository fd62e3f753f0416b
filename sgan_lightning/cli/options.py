"""Options that the commands which draw images have in common."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sgan_lightning.errors import UserError

MAX_SEEDS = 1_000_000
TOO_MANY = f"--seeds takes up to {MAX_SEEDS:,} seeds. For more images, use --count."
LAYERS = "coarse, middle, fine, all, or ranges such as 0-3,6"
POINTS = "seeds, SEED:CLASS, saved latents and generated PNGs, such as 0-3,7:iris,face.npz"

ModelArgument = Annotated[
    str, Argument(help="A run folder, a model file, an https address or hf://OWNER/REPO/FILE.")
]
PsiOption = Annotated[float, Option(help="Truncation of seeds: below 1 trades variety for quality.")]
ClassOption = Annotated[
    str | None,
    Option("--class", "--label", help="A name or number, or a vector such as 5,45; by default all in turn."),
]
NoiseOption = Annotated[str, Option(help="const, random or none; or by layer, such as none,fine=random.")]
DeviceOption = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace what is there.")]
VideoOption = Annotated[Path, Option(help="The .mp4, .webm or .gif to write, or a folder for the frames.")]
FpsOption = Annotated[float, Option(help="Frames a second.")]
ScaleOption = Annotated[int, Option(min=1, help="Enlarge each pixel this many times.")]


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})(?:\s*-\s*(\d{1,18}))?\s*", part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise UserError(f"'{part}' is not a seed or a rising range. Write seeds like 0-63,100.")
        if len(seeds) + len(span) > MAX_SEEDS:
            raise UserError(TOO_MANY)
        seeds += span
    return seeds


def parse_points(*texts: str) -> list[int | str | Path]:
    """Seeds, SEED:CLASS and files, in order. A file's name may hold commas if it stands alone."""
    points: list[int | str | Path] = []
    for text in texts:
        for part in [text] if os.path.isfile(text) else text.split(","):  # noqa: PTH113  # any length of text
            if match := re.fullmatch(r"([\d\s-]*)(:.*)?", part):
                points += [f"{seed}{match[2]}" if match[2] else seed for seed in parse_seeds(match[1])]
            else:
                points.append(Path(part.strip()))
            if len(points) > MAX_SEEDS:
                raise UserError(TOO_MANY)
    return points
