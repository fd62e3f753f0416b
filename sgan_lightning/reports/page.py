"""Writes a comparison as one HTML page, with no script and nothing to fetch. page.html is its template."""

import base64
import io
from importlib.resources import files
from typing import Any

from jinja2 import Template

from sgan_lightning.console import progress, warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import write_text
from sgan_lightning.reports import tables
from sgan_lightning.reports.comparison import Comparison
from sgan_lightning.reports.curves import Chart, Line, chart, colours_of, time_unit
from sgan_lightning.reports.histories import History, Measure

SEEDS, LARGEST_SAMPLE = range(10), 192
CURVES = ("loss/generator", "loss/discriminator", "logits/overfitting", "ada/p")


def write_page(comparison: Comparison) -> None:
    colours = colours_of(comparison)
    blank = {
        run: Line(colour, not run.finished, []) for group, colour in colours.items() for run in group.runs
    }
    samples = []
    with progress("Drawing samples", len(comparison.runs), "runs") as advance:
        for run in comparison.runs:
            samples.append((run, _strip(run)))
            advance(1)
    template = Template((files(__package__) / "page.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        title=f"Comparison of {len(comparison.runs)} run{'s' * (len(comparison.runs) > 1)}",
        colours=colours,
        scores=[
            (tables.ranking_tables(comparison, measure), _score_charts(comparison, measure, blank))
            for measure in comparison.measures
        ],
        no_scores=tables.NO_SCORES,
        samples=samples,
        tables=tables.overview(comparison)[::-1],
        curves=[_curve(key, blank) for key in CURVES],
    )
    write_text(comparison.page_file, page)


def _score_charts(comparison: Comparison, measure: Measure, blank: dict[History, Line]) -> list[Chart]:
    """Draw a score against kimg and against time, with a line for each run."""
    (unit, time_label), title = time_unit(comparison), comparison.measures[measure]
    if any(result.extractor_used_in_training for result in comparison.results if result.measure == measure):
        title += " (see the notes above)"
    by_kimg, by_time = [], []
    for run, line in blank.items():
        finite = [(each, each.value) for each in run.readings.get(measure, ()) if each.value is not None]
        by_kimg.append(line._replace(points=[(each.kimg, value) for each, value in finite]))
        by_time.append(line._replace(points=[(each.seconds / unit, value) for each, value in finite]))
    return [chart(by_kimg, "kimg", title), chart(by_time, time_label, title)]


def _curve(key: str, blank: dict[History, Line]) -> Chart:
    points = {run: [(row["kimg"], row[key]) for row in run.rows if key in row] for run in blank}
    return chart([line._replace(points=points[run]) for run, line in blank.items()], "kimg", key)


def _strip(run: History) -> dict[str, Any] | None:
    """Draw a row of samples from the run's latest model, if it has one."""
    try:
        model = run.run.load("cpu")  # the GPUs may be full of runs that are still training
    except UserError as error:
        warn(f"{run.name} has no samples: {error}")  # it names a path, so it stays off the page
        return None
    picture, file = model.grid(SEEDS, len(SEEDS)), io.BytesIO()
    picture.thumbnail((LARGEST_SAMPLE * len(SEEDS), LARGEST_SAMPLE))
    picture.save(file, "PNG")
    classes = [name for seed in SEEDS if (name := model.label_name(None, seed)) is not None]
    return {
        "png": base64.b64encode(file.getvalue()).decode(),
        "kimg": model.about["kimg"],
        "classes": classes,
    }
