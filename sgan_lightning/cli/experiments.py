"""The commands that test an idea: `evaluate`, `sweep`, `compare` and `benchmark`."""

import json
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import sgan_lightning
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


def sweep(
    configs: Annotated[
        list[str] | None,
        Argument(
            metavar="[CONFIG...] [KEY=VALUE...]",
            help="The configs and settings that all runs share, or a sweep file.",
        ),
    ] = None,
    arm: Annotated[
        list[str] | None,
        Option(metavar="'NAME: ARGUMENT...'", help="Add an alternative, with its own configs and settings."),
    ] = None,
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="Try these values of a key, in every combination.")
    ] = None,
    random: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=RANGE", help="Draw a key from A,B or from uniform, log_uniform or integer:LOW:HIGH."
        ),
    ] = None,
    trials: Annotated[int | None, Option(help="Make this many random draws.")] = None,
    out: Annotated[Path | None, Option(help="The sweep's folder; by default one under runs/.")] = None,
    devices: Annotated[str, Option(help="Train a run on each of these devices at once, such as 0,1,2.")] = "",
    index: Annotated[
        int | None, Option(help="Train only this run, counting from 0, as in a job array.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the runs, and train none.")] = False,
) -> None:
    """Train the runs of a sweep, or continue them, and compare them."""
    from sgan_lightning.reports.tables import show
    from sgan_lightning.runs.folder import UNFINISHED
    from sgan_lightning.sweeps.space import read_arm, read_values

    result = sgan_lightning.sweep(
        *configs or (),
        arms=_by_name(read_arm, arm),
        grid=_by_name(read_values, grid),
        random=_by_name(read_values, random),
        trials=trials,
        out=out,
        devices=devices.replace(",", " ").split(),
        index=index,
        dry_run=dry_run,
    )
    if dry_run:
        for number, job in enumerate(result.jobs, index or 0):
            print(number, job.run.path, "finished" if job.finished else "to train", sep="\t")
        return
    if result.comparison:
        show(result.comparison)
    if result.failures:
        failed = [f"{name}: {cause}" for name, cause in result.failures.items()]
        raise UserError("\n  ".join(["These runs failed. The same command tries them again.", *failed]))
    if not result.finished:
        say("The sweep is unfinished. The same command continues it.")
        raise Exit(UNFINISHED)


def _by_name(read: Callable[[str], tuple[str, Any]], options: list[str] | None) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for name, value in map(read, options or ()):
        if name in found:
            raise UserError(f"'{name}' is given twice. Give it once, with all its values.")
        found[name] = value
    return found or None


def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="The run folders, or folders that hold runs.")
    ],
    baseline: Annotated[
        str | None,
        Option(metavar="NAME", help="The experiment to test the others against; by default the best one."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The folder to write to; by default a sweep's own, or runs/comparison.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Compare runs: what differs, their scores over seeds, and their samples."""
    from sgan_lightning.reports.tables import show

    show(sgan_lightning.compare(*runs, baseline=baseline, out=out, overwrite=overwrite))


def benchmark(
    configs: options.ConfigsArgument,
    steps: Annotated[
        int, Option(min=1, help="How many steps to time. It is rounded up to whole cycles of phases.")
    ] = 32,
    reference: Annotated[bool, Option("--reference", help="Use the plain reference operators.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Time an experiment's training and generating, with ADA held at p = 0.5."""
    from sgan_lightning.benchmark import benchmark
    from sgan_lightning.nn import reference_operators

    with reference_operators() if reference else nullcontext():
        result = benchmark(*configs, steps=steps)
    if as_json:
        print(json.dumps(result, indent=2))
        return
    size = "×".join(map(str, result["size"]))
    print(f"{size}, batch {result['batch']}, on {result['device']}, CPU threads: {result['threads']}")
    print(
        f"Training    {result['train_images_per_s']:8.1f} images/s ({result['seconds_per_kimg']:.2f} s/kimg)"
    )
    total, startup = timedelta(seconds=round(result["total_seconds"])), result["startup_seconds"]
    print(f"Total time  {total!s:>8} for {result['kimg']:,g} kimg ({startup:.0f} s of start-up, no scores)")
    print(f"Generating  {result['generate_images_per_s']:8.1f} images/s")
    if result["peak_memory_mb"]:
        above = result["memory_above_imports_mb"]
        print(f"Peak memory {result['peak_memory_mb']:8.0f} MB ({above:.0f} above the level after imports)")
    print(
        f"Arithmetic  {result['gflop_per_image']:8.2f} GFLOP an image, at {result['share_of_peak']:.0%} "
        f"of the measured peak of {result['peak_gflop_per_s']:,.0f} GFLOP/s"
    )
    for phase, seconds in result["seconds_per_step"].items():
        replay = {True: "  replayable", False: "  not replayable", None: ""}[result["replayable"].get(phase)]
        print(f"  {phase:<16}{seconds * 1000:8.1f} ms a step{replay}")
