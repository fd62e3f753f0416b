"""Options that the commands which draw images have in common."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sgan_lightning.errors import UserError

MAX_SEEDS = 1_000_000
LAYERS = "coarse, middle, fine, all, or ranges such as 0-3,6"
POINTS = "seeds, saved latents and generated PNGs, such as 0-3,face.npz"

ModelArgument = Annotated[str, Argument(help="A run folder, a model file or hf://OWNER/REPO/FILE.")]
PsiOption = Annotated[float, Option(help="Truncation of seeds: below 1 trades variety for quality.")]
ClassOption = Annotated[str | None, Option("--class", help="A name or number; by default all in turn.")]
NoiseOption = Annotated[str, Option(help="const, random or none; or by layer, such as none,fine=random.")]
DeviceOption = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace what is there.")]


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})(?:\s*-\s*(\d{1,18}))?\s*", part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise UserError(f"'{part}' is not a seed or a rising range. Write seeds like 0-63,100.")
        if len(seeds) + len(span) > MAX_SEEDS:
            raise UserError(f"--seeds takes up to {MAX_SEEDS:,} seeds. For more images, use --count.")
        seeds += span
    return seeds


def parse_points(*texts: str) -> list[int | Path]:
    """Seeds and files, in order. A file's name may hold commas if it stands alone."""
    points: list[int | Path] = []
    for text in texts:
        for part in [text] if os.path.isfile(text) else text.split(","):  # noqa: PTH113  # any length of text
            points += parse_seeds(part) if re.fullmatch(r"[\d\s-]*", part) else [Path(part.strip())]
    return points
