"""A folder that is ready to upload as a Hugging Face model, with a card written from the model's record."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from sgan_lightning.interfaces import Format, Snapshot
from sgan_lightning.models import Model, has_label_vectors, write_grid
from sgan_lightning.models.exporting import credits_of, licences_of, lineage, write_folder
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.native import SafetensorsFormat, header_of
from sgan_lightning.models.reading import RUN_MODEL

GRID_SIDE = 2048
MAX_LISTED_CLASSES = 100
LABELS = (
    "It takes label vectors of {} numbers. It holds a distribution to draw them from, but no training label."
)
USE = """With sgan-lightning installed:

```
sgan generate hf://OWNER/REPO/model.safetensors --seeds 0-63 --out images
```"""


class HubFormat(Format):
    """A Hugging Face model folder: weights, config, samples and a model card. Nothing is uploaded."""

    def write(self, snapshot: Snapshot, path: Path) -> None:
        model = Model.from_snapshot(snapshot)
        with damage_reported("The model's record of its training"):
            card = model_card(snapshot, model.fingerprint)
        with TemporaryDirectory() as scratch:
            columns = min(max(GRID_SIDE // model.spec.resolution, 1), 8)
            grid = write_grid(model, scratch, range(columns**2)).read_bytes()
        files = {
            RUN_MODEL: SafetensorsFormat().encode(snapshot),
            "grid.png": grid,
            "README.md": card.encode(),
            "config.json": json.dumps(header_of(snapshot), indent=2).encode() + b"\n",
        }
        write_folder(path, files | credits_of(snapshot.about))


def model_card(snapshot: Snapshot, fingerprint: str) -> str:
    spec, about = snapshot.spec, snapshot.about
    task = {} if spec.classes else {"pipeline_tag": "unconditional-image-generation"}
    terms = {"license": "other"} if licences_of(about) else {}
    header = {"library_name": "sgan-lightning", "tags": ["gan", snapshot.generator.name], **task, **terms}
    paragraphs = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# A {_code(snapshot.generator.name)} generator of {spec.height}×{spec.width} images",
        "![Generated samples, from seed 0 on and not selected](grid.png)",
        f"Its images have {spec.channels} channel{'s' * (spec.channels > 1)}. Their metadata marks them as "
        f"synthetic and gives this model's fingerprint, {_code(fingerprint)}.",
        *([LABELS.format(spec.num_classes)] if has_label_vectors(about) else _classes(spec.classes)),
        *("## Use", USE),
        *("## Data", _data(about)),
        *("## Scores", _scores(about.get("scores", {}))),
        *("## Origin and licence", *_origin(about)),
        *("## Recipe", _recipe(about)),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _classes(classes: tuple[str, ...]) -> Iterator[str]:
    if len(classes) > MAX_LISTED_CLASSES:
        yield f"It has {len(classes):,} classes, which `config.json` lists."
    elif classes:
        yield f"Classes, from 0 on: {', '.join(map(_code, classes))}."


def _data(about: dict[str, Any]) -> str:
    source = about.get("config", {}).get("data", {}).get("source")
    if source is None:
        return "The file that these weights came from does not record its data."
    images = f", {int(about['images']):,} images" if "images" in about else ""
    length = f", for {float(about['kimg']):,g} kimg" if "kimg" in about else ""
    return f"Trained on {_code(source)}{images}{length}. No training image is in this folder."


def _scores(scores: dict[str, Any]) -> str:
    lines = [
        f"- {_code(name)} was **{float(score['value']):.4g}** at {float(score['kimg']):,g} kimg, with "
        + _code(yaml.safe_dump(score["protocol"], default_flow_style=True))
        + (". **Training used this network**, which flatters the score." if score.get("flattered") else "")
        for name, score in scores.items()
    ]
    return "\n".join(lines) or "None were recorded."


def _origin(about: dict[str, Any]) -> Iterator[str]:
    own, *ancestors = lineage(about)
    if "converted_from" in own:
        yield f"Converted from {_code(own['converted_from'])}."
    elif "config" in own and not ancestors:
        yield "Trained from scratch."
    if ancestors:
        yield f"Fine-tuned from {', which came from '.join(_code(link['model']) for link in ancestors)}."
    for licence in (licences := licences_of(about)):
        yield f"These weights keep the licence of their source: {_code(licence)}"
    if not licences:
        yield "No licence is recorded. Whoever publishes them should state one that the data's terms allow."


def _recipe(about: dict[str, Any]) -> str:
    if "config" not in about:
        return "Not recorded. `config.json` gives the architecture."
    text = yaml.safe_dump(about["config"], sort_keys=False, allow_unicode=True)
    fence = _backticks(text, least=3)
    return f"{fence}yaml\n{text}{fence}"


def _code(value: object) -> str:
    """Write the value as a code span, in which no name can be taken for Markdown or HTML."""
    text = " ".join(str(value).split())
    ticks, space = _backticks(text, least=1), " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
