"""Draws scores against kimg and time: as SVG for the page, and as figures for a paper."""

import io
import math
import re
from collections.abc import Sequence
from colorsys import hsv_to_rgb
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator
from PIL import Image

from sgan_lightning.files import replacing
from sgan_lightning.reports.comparison import Comparison
from sgan_lightning.reports.histories import Group, Measure

MOST_DOTS = 40
PAPER_WIDTH = 5.5  # inches, which is the width of the text at NeurIPS and ICLR
CREATOR = "sgan compare"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
SETTINGS: Any = {
    "font.size": 8,
    "grid.color": "#e9ebee",
    "axes.axisbelow": True,
    "text.parse_math": False,  # names may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "sgan",
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
}
Chart = tuple[str, str] | None  # a caption and an SVG drawing, if there is anything to draw


class Line(NamedTuple):
    colour: str
    dashed: bool
    points: Sequence[tuple[float, float]]
    marker: str = "o"
    band: Sequence[float] = ()  # how far it reaches above and below each point


def colours_of(comparison: Comparison) -> dict[Group, str]:
    more = (to_hex(hsv_to_rgb(index * 0.382 % 1, 0.75, 0.6)) for index in range(len(comparison.groups)))
    return dict(zip(comparison.groups, (*COLOURS, *more), strict=False))


def time_unit(comparison: Comparison) -> tuple[int, str]:
    """Return the seconds in the unit that suits the runs' length, and the label of an axis in that unit."""
    longest = max(run.seconds for run in comparison.runs)
    unit, name = (3600, "hours") if longest > 7200 else (60, "minutes") if longest > 180 else (1, "seconds")
    return unit, f"{name} of training"


def plot(axes: Axes, lines: Sequence[Line]) -> list[Line2D]:
    """Draw lines that all have points, and return them for a legend."""
    drawn = []
    for line in lines:
        x, y = np.array(line.points).T
        pattern = line.marker * (len(x) <= MOST_DOTS) + ("--" if line.dashed else "-")
        drawn += axes.plot(x, y, pattern, color=line.colour, linewidth=1.2, markersize=3)
        if line.band:  # its edge is wide enough to show as a bar if there is one point
            edge = 0 if len(x) > 1 else 3
            axes.fill_between(x, y - line.band, y + line.band, color=line.colour, alpha=0.2, linewidth=edge)
    axes.set_xlim(left=0)
    axes.grid()
    values = [y for line in lines for _, y in line.points]
    # A score falls by orders of magnitude early on, which would flatten all that follows.
    if values and 0 < 20 * min(values) < max(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 1e3 * min(values) else (1,)))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter("{x:g}")
    return drawn


@style.context(SETTINGS, after_reset=True)
def chart(lines: Sequence[Line], x_label: str, y_label: str) -> Chart:
    if not (lines := [line for line in lines if line.points]):
        return None
    figure, file = Figure(figsize=(5, 2.8)), io.StringIO()
    figure.subplots_adjust(left=0.12, right=0.97, bottom=0.15, top=0.97)
    plot(axes := figure.add_subplot(xlabel=x_label), lines)
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Inside HTML, a drawing needs neither its XML header nor its namespaces.
    svg = re.sub(r'(?s)^.*?(?=<svg)| xmlns\S*="[^"]*"', "", file.getvalue())
    return y_label + ", log scale" * (axes.get_yscale() == "log"), svg


def score_figure(comparison: Comparison, measure: Measure) -> Figure:
    """Draw each experiment's mean score, in a band of one standard deviation, against kimg and time."""
    unit, time_label = time_unit(comparison)
    results = [each for each in comparison.results if each.measure == measure and each.count]
    names, by_kimg, by_time = [], [], []
    for (group, colour), marker in zip(colours_of(comparison).items(), cycle("os^Dv*P")):
        if own := [each for each in results if each.group is group]:
            line = Line(colour, group.unfinished > 0, [], marker, [each.deviation or 0 for each in own])
            by_kimg.append(line._replace(points=[(each.kimg, each.mean or 0) for each in own]))
            by_time.append(line._replace(points=[(each.seconds / unit, each.mean or 0) for each in own]))
            too_good = any(each.extractor_used_in_training for each in own)
            names.append(
                group.name + " (unfinished)" * line.dashed + " (trained on the extractor)" * too_good
            )
    columns = max(min(70 // (max(map(len, names), default=0) + 5), len(names)), 1)  # 70 letters fit a line
    figure = Figure(figsize=(PAPER_WIDTH, 2.1 + 0.17 * math.ceil(len(names) / columns)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    left.set(xlabel="kimg", ylabel=f"{comparison.measures[measure]}, {measure.better} is better")
    right.set(xlabel=time_label)
    plot(left, by_kimg)
    figure.legend(plot(right, by_time), names, loc="outside lower center", ncols=columns, frameon=False)
    return figure


@style.context(SETTINGS, after_reset=True)
def write_curves(comparison: Comparison) -> None:
    """Write a PDF file with a page for each score."""
    about = {"Creator": CREATOR, "CreationDate": None}
    with replacing(comparison.curves_file) as scratch, PdfPages(scratch, metadata=about) as pages:
        for measure in comparison.measures:
            pages.savefig(score_figure(comparison, measure))


@style.context(SETTINGS, after_reset=True)
def curves_picture(comparison: Comparison, measure: Measure) -> Image.Image:
    """Return a score's page of curves.pdf as a picture."""
    score_figure(comparison, measure).savefig(file := io.BytesIO(), format="png", dpi=180)
    return Image.open(file).convert("RGB")
