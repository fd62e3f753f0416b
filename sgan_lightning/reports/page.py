"""Writes a comparison as one HTML page, with no script and nothing to fetch. page.html is its template."""

import base64
import io
import re
from collections.abc import Sequence
from colorsys import hsv_to_rgb
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Template
from matplotlib import rc_context
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from sgan_lightning.console import progress, warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import write_text
from sgan_lightning.reports import tables
from sgan_lightning.reports.comparison import Comparison, History, Measure

SEEDS, LARGEST_SAMPLE, MOST_DOTS = range(10), 192, 40
CURVES = ("loss/generator", "loss/discriminator", "logits/overfitting", "ada/p")
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "sgan", "font.size": 8, "grid.color": "#e9ebee"}
Chart = tuple[str, str] | None  # a caption and an SVG drawing, if there is anything to draw


class Line(NamedTuple):
    colour: str
    dashed: bool
    points: Sequence[tuple[float, float]]


def write_page(comparison: Comparison) -> None:
    colours = {group: _colour(index) for index, group in enumerate(comparison.groups)}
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
            (tables.ranking_table(comparison, measure), _score_charts(comparison, measure, blank))
            for measure in comparison.measures
        ],
        no_scores=tables.NO_SCORES,
        samples=samples,
        tables=[tables.differences_table(comparison), tables.runs_table(comparison)],
        curves=[_curve(key, blank) for key in CURVES],
    )
    write_text(comparison.page_file, page)


def _score_charts(comparison: Comparison, measure: Measure, blank: dict[History, Line]) -> list[Chart]:
    """Draw a score against kimg and against time, with a line for each run."""
    longest, title = max(run.seconds for run in comparison.runs), comparison.measures[measure]
    if any(result.extractor_used_in_training for result in comparison.results if result.measure == measure):
        title += " (see the notes above)"
    unit, name = (3600, "hours") if longest > 7200 else (60, "minutes") if longest > 180 else (1, "seconds")
    by_kimg, by_time = [], []
    for run, line in blank.items():
        finite = [(each, each.value) for each in run.readings.get(measure, ()) if each.value is not None]
        by_kimg.append(line._replace(points=[(each.kimg, value) for each, value in finite]))
        by_time.append(line._replace(points=[(each.seconds / unit, value) for each, value in finite]))
    return [chart(by_kimg, "kimg", title), chart(by_time, f"{name} of training", title)]


def _curve(key: str, blank: dict[History, Line]) -> Chart:
    points = {run: [(row["kimg"], row[key]) for row in run.rows if key in row] for run in blank}
    return chart([line._replace(points=points[run]) for run, line in blank.items()], "kimg", key)


def chart(lines: Sequence[Line], x_label: str, y_label: str) -> Chart:
    if not (values := [y for line in lines for _, y in line.points]):
        return None
    # A score falls by orders of magnitude early on, which would flatten all that follows.
    log, file = 0 < 20 * min(values) < max(values), io.StringIO()
    with rc_context(STYLE):
        figure = Figure(figsize=(5, 2.8))
        figure.subplots_adjust(left=0.12, right=0.97, bottom=0.15, top=0.97)
        axes = figure.add_subplot(xlabel=x_label, yscale="log" if log else "linear")
        for line in (line for line in lines if line.points):
            style = "o" * (len(line.points) <= MOST_DOTS) + ("--" if line.dashed else "-")
            axes.plot(*zip(*line.points, strict=True), style, color=line.colour, linewidth=1.2, markersize=3)
        axes.set_xlim(left=0)
        axes.grid()
        if log:
            axes.yaxis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if max(values) < 1e3 * min(values) else (1,))
            )
            axes.yaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_formatter("{x:g}")
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Inside HTML, a drawing needs neither its XML header nor its namespaces.
    svg = re.sub(r'(?s)^.*?(?=<svg)| xmlns\S*="[^"]*"', "", file.getvalue())
    return y_label + ", log scale" * log, svg


def _colour(index: int) -> str:
    return COLOURS[index] if index < len(COLOURS) else to_hex(hsv_to_rgb(index * 0.382 % 1, 0.75, 0.6))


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
