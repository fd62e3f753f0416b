"""`sgan evaluate` scores a model, or a source of images, against real images."""

import json
import uuid
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sgan_lightning.cli import options
from sgan_lightning.console import say
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import cache_dir, claiming, refuse_existing, user_path


def evaluate(
    model_or_images: Annotated[str, Argument(help="A model, or a source of images.")],
    data: Annotated[str, Option(help="The source of the real images, or an .npz file of their statistics.")],
    overrides: Annotated[
        list[str] | None, Argument(help="Settings, such as fid.samples=5000 data.split=test.")
    ] = None,
    metrics: Annotated[str, Option(help="Names from `sgan plugins`, with commas. fd alone is FID.")] = "fd",
    held_out: Annotated[
        str | None, Option(help="Real images that training never saw, for memorization and utility.")
    ] = None,
    features: Annotated[str | None, Option(help="Use this extractor, such as resnet18 or dinov2.")] = None,
    samples: Annotated[int | None, Option(help="Score this many images.", show_default="the paper's")] = None,
    repeats: Annotated[int, Option(min=1, help="Score with this many seeds, for a mean and a spread.")] = 1,
    seed: Annotated[int, Option(min=0, help="The first seed.")] = 0,
    out: Annotated[Path, Option(help="The folder for any pictures that the metrics draw.")] = Path(),
    save_statistics: Annotated[
        Path | None, Option(help="Write the real images' mu and sigma to this .npz file.")
    ] = None,
    overwrite: options.OverwriteOption = False,
    precision: options.PrecisionOption = "auto",
    device: options.DeviceOption = "auto",
    json_output: options.JsonOption = False,
) -> None:
    """Score a model, or a source of images, against real images."""
    from rich.console import Console

    from sgan_lightning import evaluation
    from sgan_lightning.evaluation.evaluator import build_metrics, score_names
    from sgan_lightning.evaluation.reporting import as_json, as_table, picture_file, save_pictures
    from sgan_lightning.models import is_model

    names = [name.strip() for name in metrics.split(",") if name.strip()]
    entries = _overridden({name: {} for name in names} | {"data": {"source": data}}, overrides or [])
    reals = entries.pop("data")
    built, out = build_metrics(entries, features=features, samples=samples, held_out=held_out), user_path(out)
    given = filter(None, (data, model_or_images, held_out))
    sources = [user_path(source).resolve() for source in given if not is_model(source)]
    if any(out.resolve().is_relative_to(source) for source in sources):
        # In a source, a picture would later be read as one of its images.
        out = cache_dir("pictures") / uuid.uuid4().hex[:8]
    announced = [name for name, metric in score_names(built).items() if metric.draws]
    settings: Any = {"repeats": repeats, "seed": seed, "device": device, "precision": precision}
    settings |= {"save_statistics": save_statistics, "overwrite": overwrite}
    with claiming([picture_file(out, name) for name in announced], overwrite):
        scores = evaluation.evaluate(model_or_images, reals, built, **settings)
        if json_output:
            print(json.dumps({"metrics": {name: as_json(score) for name, score in scores.items()}}, indent=2))
        else:
            Console().print(as_table(scores))
        drawn = [name for name, score in scores.items() if score.picture is not None]
        refuse_existing([picture_file(out, name) for name in drawn], overwrite)
        for name, path in save_pictures(scores, out).items():
            say(f"Picture for {name}: {path}")


def _overridden(sections: dict[str, dict[str, Any]], overrides: list[str]) -> dict[str, dict[str, Any]]:
    from sgan_lightning.config import compose

    for override in overrides:
        section, _, setting = override.partition("=")[0].partition(".")
        if not setting or "=" not in override:
            raise UserError(
                f"'{override}' is not a setting. Write METRIC.SETTING=VALUE or data.SETTING=VALUE."
            )
        if section not in sections:
            raise UserError(f"'{section}' in {override} is not among --metrics. {suggest(section, sections)}")
    return compose.overrides([sections, *overrides])
