"""A comparison as one HTML page, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from colorsys import hsv_to_rgb
from xml.etree.ElementTree import Element, tostring

from matplotlib.colors import to_hex

from sgan_lightning import images
from sgan_lightning.console import progress, warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing
from sgan_lightning.studies import tables
from sgan_lightning.studies.charts import Line, chart
from sgan_lightning.studies.comparison import Comparison
from sgan_lightning.studies.history import History, Measure
from sgan_lightning.studies.markup import tag

SEEDS = range(10)
LARGEST_SAMPLE = 192  # px
CURVES = ("loss/generator", "loss/discriminator", "logits/overfitting", "ada/p")
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2026; max-width: 1040px; margin: 2em auto;
       padding: 0 1em; overflow-wrap: break-word }
h2 { font-size: 1.15em; margin: 1.8em 0 .5em }
p, figcaption, .classes { color: #59616c; font-size: .87em }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25em 1.4em .25em 0; border-bottom: 1px solid #e1e4e8 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); gap: 1em }
figure { margin: 0 0 .6em }
svg { width: 100%; height: auto }
.legend span { display: inline-block; margin-right: 1.2em; padding-left: .4em; border-left: 1em solid }
img { display: block; width: 100%; image-rendering: pixelated }
.classes { display: flex; text-align: center }
.classes span { flex: 1; min-width: 0 }
"""

Points = Callable[[History], Sequence[tuple[float, float]]]


def write_page(comparison: Comparison) -> None:
    title = f"Comparison of {len(comparison.runs)} run{'s' * (len(comparison.runs) > 1)}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", STYLE),
    )
    body = tag(
        "body",
        tag("h1", title),
        *(part for measure in comparison.measures for part in _score(comparison, measure)),
        *(() if comparison.measures else [tag("p", tables.NO_SCORES)]),
        *_samples(comparison),
        *_table(tables.differences_table(comparison)),
        *_table(tables.runs_table(comparison)),
        *_training(comparison),
    )
    with replacing(comparison.page_file) as scratch:
        scratch.write_bytes(
            b"<!doctype html>" + tostring(tag("html", head, body, lang="en"), "utf-8", "html")
        )


def _table(table: tables.Table) -> Iterator[Element]:
    yield tag("h2", table.title)
    header = tag("tr", *(tag("th", column) for column in table.columns))
    rows = (tag("tr", *(tag("td", cell) for cell in row)) for row in table.rows)
    yield tag("div", tag("table", header, *rows), class_="wide")
    yield from (tag("p", note) for note in table.notes)


def _score(comparison: Comparison, measure: Measure) -> Iterator[Element]:
    def against(field: str, unit: float) -> Points:
        return lambda run: [
            (getattr(reading, field) / unit, reading.value)
            for reading in run.readings.get(measure, ())
            if reading.value is not None
        ]

    yield from _table(tables.ranking_table(comparison, measure))
    longest, title = max(run.seconds for run in comparison.runs), comparison.measures[measure]
    if any(result.flattered for result in comparison.results if result.measure == measure):
        title += " (flattered where marked above)"
    unit, name = (3600, "hours") if longest > 7200 else (60, "minutes") if longest > 180 else (1, "seconds")
    plots = [(against("kimg", 1), "kimg", title), (against("seconds", unit), f"{name} of training", title)]
    yield from _charts(comparison, plots)


def _training(comparison: Comparison) -> Iterator[Element]:
    def curve(key: str) -> Points:
        return lambda run: [(row["kimg"], row[key]) for row in run.rows if key in row]

    yield tag("h2", "Training")
    yield from _charts(comparison, [(curve(key), "kimg", key) for key in CURVES])


def _charts(comparison: Comparison, plots: Sequence[tuple[Points, str, str]]) -> Iterator[Element]:
    """A line for each run, in its experiment's colour."""
    colours = {group: _colour(index) for index, group in enumerate(comparison.groups)}
    charts = []
    for points, x_label, y_label in plots:
        lines = [
            Line(colour, not run.finished, points(run))
            for group, colour in colours.items()
            for run in group.runs
        ]
        if any(line.points for line in lines):
            charts.append(chart(lines, x_label, y_label))
    yield tag("div", *charts, class_="charts")
    keys = [tag("span", group.name, style=f"border-color: {colour}") for group, colour in colours.items()]
    if any(group.unfinished for group in colours):
        keys.append(tag("i", "Dashed: unfinished"))
    yield tag("p", *keys, class_="legend")


def _colour(index: int) -> str:
    return COLOURS[index] if index < len(COLOURS) else to_hex(hsv_to_rgb(index * 0.382 % 1, 0.75, 0.6))


def _samples(comparison: Comparison) -> Iterator[Element]:
    yield tag("h2", f"Seeds {SEEDS[0]} to {SEEDS[-1]}, from each run's latest model")
    with progress("Drawing samples", len(comparison.runs)) as advance:
        for run in comparison.runs:
            try:
                yield _strip(run)
            except UserError as error:
                warn(f"{run.name} has no samples: {error}")  # it names a path, so it stays off the page
                yield tag("p", f"{run.name} has no model to draw from.")
            advance(1)


def _strip(run: History) -> Element:
    model = run.run.load("cpu")  # the GPUs may be full of runs that are still training
    picture = images.to_picture(images.grid(model.generate(SEEDS), len(SEEDS)))
    picture.thumbnail((LARGEST_SAMPLE * len(SEEDS), LARGEST_SAMPLE))
    file = io.BytesIO()
    picture.save(file, "PNG")
    names = [tag("span", name) for seed in SEEDS if (name := model.label_name(None, seed)) is not None]
    return tag(
        "figure",
        tag("figcaption", f"{run.name} at {model.about['kimg']:g} kimg{', unfinished' * (not run.finished)}"),
        tag("img", src=f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}", alt=run.name),
        tag("div", *names, class_="classes"),
    )
