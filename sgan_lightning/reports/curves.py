"""Draws a comparison's figures, which the page, the PDF file and W&B share."""

import io
import math
import re
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import color_sequences, style
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator
from PIL import Image

from sgan_lightning.files import replacing
from sgan_lightning.reports.comparison import Comparison
from sgan_lightning.reports.histories import Group, Measure

MOST_DOTS = 40
PAPER_WIDTH = 5.5  # inches, which is the width of the text at NeurIPS and ICLR
OKABE_ITO = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
LOGGED = "loss/generator", "loss/discriminator", "logits/overfitting", "ada/p"
SETTINGS: Any = {
    "font.size": 8,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "grid.color": "#e9ebee",
    "axes.axisbelow": True,
    "text.parse_math": False,  # names may hold dollar signs
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
}


def score_figure(comparison: Comparison, measure: Measure) -> Figure:
    """Draw each experiment's mean score, in a band of one standard deviation, against kimg and time."""
    longest = max(run.seconds for run in comparison.runs)
    unit, name = (3600, "hours") if longest > 7200 else (60, "minutes") if longest > 180 else (1, "seconds")
    figure, legend = Figure(layout="constrained"), []
    left, right = figure.subplots(1, 2, sharey=True)
    results = [each for each in comparison.results if each.measure == measure and each.count]
    for (group, look), marker in zip(_looks(comparison).items(), cycle("os^Dv*P")):
        if not (own := [each for each in results if each.group is group]):
            continue
        kimg, time, mean, band = np.array(
            [(each.kimg, each.seconds / unit, each.mean, each.deviation or 0) for each in own]
        ).T
        look["label"] += " (trained on the extractor)" * any(each.extractor_used_in_training for each in own)
        edge = 0 if len(own) > 1 else 3  # so that the band of a single point shows as a bar
        for axes, x in (left, kimg), (right, time):
            (line,) = axes.plot(x, mean, marker=marker if len(own) <= MOST_DOTS else "", **look)
            axes.fill_between(x, mean - band, mean + band, color=look["color"], alpha=0.2, linewidth=edge)
        legend.append(line)
    _label(left, "kimg", f"{comparison.measures[measure]}, {measure.better} is better")
    _label(right, f"{name} of training")
    return _with_legend(figure, legend, height=2.1)


def training_figure(comparison: Comparison) -> Figure:
    """Draw each run's losses, its discriminator's overfitting and ADA's probability against kimg."""
    keys = [key for key in LOGGED if any(key in row for run in comparison.runs for row in run.rows)]
    figure, looks, panel_rows = Figure(layout="constrained"), _looks(comparison), math.ceil(len(keys) / 2)
    for number, key in enumerate(keys, 1):
        axes = figure.add_subplot(panel_rows, 2, number)
        for group, look in looks.items():
            for run in group.runs:
                rows = [row for row in run.rows if row.get(key) is not None]
                dot = "o" if len(rows) <= MOST_DOTS else ""
                axes.plot([row["kimg"] for row in rows], [row[key] for row in rows], marker=dot, **look)
        _label(axes, "kimg", key)
    return _with_legend(figure, [Line2D([], [], **look) for look in looks.values()], height=1.8 * panel_rows)


def _looks(comparison: Comparison) -> dict[Group, dict[str, Any]]:
    """Give each experiment's lines a colour and a label. They are dashed if it has unfinished runs."""
    looks = {}
    for group, colour in zip(comparison.groups, cycle([*OKABE_ITO, *color_sequences["tab20b"]])):
        label, pattern = (f"{group.name} (unfinished)", "--") if group.unfinished else (group.name, "-")
        looks[group] = {"color": colour, "label": label, "linestyle": pattern}
    return looks


def _label(axes: Axes, x_label: str, y_label: str = "") -> None:
    """Label axes whose lines are drawn, and choose their scale."""
    values = [y for line in axes.lines for y in np.ravel(line.get_ydata())]
    # A score falls by orders of magnitude early on, which would flatten all that follows.
    if y_label and values and 0 < 20 * min(values) < max(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 1e3 * min(values) else (1,)))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter("{x:g}")
        y_label += "\n(log scale)"
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, None))
    axes.locator_params("x", nbins=5)  # more labels would overlap
    axes.grid()


def _with_legend(figure: Figure, lines: list[Line2D], height: float) -> Figure:
    """Name the lines below the figure, whose axes get `height` inches."""
    names = [str(line.get_label()) for line in lines]
    columns = max(min(70 // (max(map(len, names), default=0) + 5), len(names)), 1)  # 70 letters fit a line
    figure.set_size_inches(PAPER_WIDTH, height + 0.17 * math.ceil(len(names) / columns))
    figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False)
    return figure


@style.context(SETTINGS, after_reset=True)
def write_curves(comparison: Comparison) -> None:
    """Write a PDF file with a page for each score."""
    with replacing(comparison.curves_file) as file, PdfPages(file, metadata={"CreationDate": None}) as pages:
        for measure in comparison.measures:
            pages.savefig(score_figure(comparison, measure))


@style.context(SETTINGS, after_reset=True)
def curves_picture(comparison: Comparison, measure: Measure) -> Image.Image:
    """Return a score's page of curves.pdf as a picture."""
    score_figure(comparison, measure).savefig(file := io.BytesIO(), format="png", dpi=180)
    return Image.open(file).convert("RGB")


@style.context(SETTINGS, after_reset=True)
def curves_svg(comparison: Comparison, measure: Measure | None = None) -> str:
    """Return a score's figure, or else that of training, as an element of a web page."""
    figure = score_figure(comparison, measure) if measure else training_figure(comparison)
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Inside HTML, a drawing needs neither its XML header nor its namespaces.
    return re.sub(r'(?s)^.*?(?=<svg)| xmlns\S*="[^"]*"', "", file.getvalue())
