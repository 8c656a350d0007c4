"""This module gives all figures one look, and turns a figure into SVG for the page."""

import io
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lagrange_consistency.report.text import plain

WIDTH = 9.6  # inches
GREY = "#6b7480"
RATE_COLOURS = {
    "incompatibility": "#c2410c",
    "insufficiency": "#6d4fc2",
    "inconsistency": "#0f766e",
    "shortcut": "#be185d",
}
PALETTE = ("#0b63b6", "#dd8500", "#009e73", "#c45c9c", "#56b4e9", "#8c564b", "#7a9a01", "#6d4fc2", "#1f2933")
_MARKERS = "os^DXvP*<>"  # one more than the colours, so that 90 methods differ
_LEGEND_CHARACTERS, _LEGEND_LINE = 120, 0.22  # in a line of a legend, and the line's height in inches
_STYLE: Any = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
    "text.usetex": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9ecf0",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "axes.ymargin": 0.1,
    "figure.constrained_layout.wspace": 0.05,
    "figure.constrained_layout.hspace": 0.08,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the figures' style within a block or a decorated function."""
    with matplotlib.rc_context(_STYLE):
        yield


def looks(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Give each method a colour and a mark by its position, which it keeps when a study grows."""
    return {
        name: {
            "color": PALETTE[i % len(PALETTE)],
            "marker": _MARKERS[i % len(_MARKERS)],
            "zorder": 3 + (not i),
        }
        for i, name in enumerate(dict.fromkeys(methods))
    }


def rate_colours(names: Sequence[str]) -> dict[str, str]:
    """Give each of a few rates a colour: its usual one, or else the next of the palette."""
    return {name: RATE_COLOURS.get(name) or PALETTE[_others(names[:i])] for i, name in enumerate(names)}


def label(name: object, most: int = 40) -> str:
    """Return a user's name as a figure's text, cut to `most` characters."""
    text = plain(name).plain
    text = text if len(text) <= most else f"{text[: most - 1]}…"
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text  # or a legend would leave it out


def panels(
    count: int, columns: int, height: float, legend: Iterable[object], left: float = 0.7
) -> tuple[Figure, list[Axes]]:
    """Build a figure of `count` axes, each `height` inches tall, with room on top for a legend's entries.

    The margins are fixed, since measuring every label to fit them would take longer than the drawing.
    """
    entries, lines, between, below = list(map(label, legend)), max(math.ceil(count / columns), 1), 0.9, 0.5
    above = 0.35 + (0.1 + _LEGEND_LINE * math.ceil(len(entries) / _legend_columns(entries)) if entries else 0)
    tall, gap, right = above + lines * (height + between) - between + below, 0.62, 0.25
    figure = Figure((WIDTH, tall))
    wide = (WIDTH - left - right - gap * (columns - 1)) / columns
    margins = {
        "left": left / WIDTH,
        "right": 1 - right / WIDTH,
        "bottom": below / tall,
        "top": 1 - above / tall,
    }
    grid = figure.add_gridspec(lines, columns, wspace=gap / wide, hspace=between / height, **margins)
    return figure, [figure.add_subplot(grid[position]) for position in range(count)]


def in_percent(*axes: Axis, steps: int = 5) -> None:
    """Label axes of shares in per cent, with at most `steps` steps between their ticks."""
    for axis in axes:
        axis.set_major_locator(MaxNLocator(steps, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda value, _: f"{round(100 * value, 6) + 0:g}%")


def add_legend(figure: Figure) -> None:
    """Add a legend on top, with one entry for each label on any of the figure's axes."""
    found = {
        text: handle
        for axes in figure.axes
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if found:
        spacing: dict[str, Any] = {"columnspacing": 1.2, "handletextpad": 0.5, "borderaxespad": 0.1}
        figure.legend(
            found.values(), found, loc="outside upper center", ncols=_legend_columns(found), **spacing
        )


def _legend_columns(entries: Iterable[str]) -> int:
    """Return the most columns in which a legend's entries are sure to fit the figure's width."""
    widths = sorted((len(text) + 7 for text in entries), reverse=True)
    return max(1, sum(sum(widths[: count + 1]) <= _LEGEND_CHARACTERS for count in range(len(widths))))


def _others(names: Sequence[str]) -> int:
    return sum(name not in RATE_COLOURS for name in names) % len(PALETTE)


@styled()
def svg(figure: Figure) -> str:
    """Return an <svg> element whose text stays text, so that the browser's fonts draw any script."""
    buffer = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        FigureCanvasSVG(figure).print_svg(
            buffer, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    text = buffer.getvalue()
    return re.sub(r"<style.*?</style>", "", text[text.index("<svg") :], count=1, flags=re.DOTALL)
