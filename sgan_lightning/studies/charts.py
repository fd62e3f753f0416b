"""Line charts as inline SVG."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, fromstring

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from sgan_lightning.studies.markup import tag

MOST_DOTS = 40
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sgan",
    "font.size": 8,
    "axes.grid": True,
    "grid.color": "#e9ebee",
}
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@dataclass(frozen=True)
class Line:
    colour: str
    dashed: bool
    points: Sequence[tuple[float, float]]


def chart(lines: Sequence[Line], x_label: str, y_label: str) -> Element:
    """At least one line must have a point."""
    values = [y for line in lines for _, y in line.points]
    # A score falls by orders of magnitude early on, which would flatten all that follows.
    log = 0 < 20 * min(values) < max(values)
    file = io.StringIO()
    with rc_context(STYLE):
        figure = Figure(figsize=(5, 2.8))
        figure.subplots_adjust(left=0.12, right=0.97, bottom=0.15, top=0.97)
        axes = figure.add_subplot(xlabel=x_label)
        for line in (line for line in lines if line.points):
            marker = "o" if len(line.points) <= MOST_DOTS else ""
            style = marker + ("--" if line.dashed else "-")
            axes.plot(*zip(*line.points, strict=True), style, color=line.colour, linewidth=1.2, markersize=3)
        axes.set_xlim(left=0)
        if log:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if max(values) < 1e3 * min(values) else (1,))
            )
            axes.yaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_formatter("{x:g}")
        figure.savefig(file, format="svg", metadata=NO_METADATA)
    drawing = _without_namespaces(fromstring(file.getvalue()))
    drawing.attrib |= {"role": "img", "aria-label": f"{y_label} against {x_label}"}
    return tag("figure", tag("figcaption", y_label + (", log scale" if log else "")), drawing)


def _without_namespaces(svg: Element) -> Element:
    """HTML knows SVG's elements only by their bare names."""
    for element in svg.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
    return svg
