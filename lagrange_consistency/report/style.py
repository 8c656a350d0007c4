"""What all figures share: their look, and their way into a page."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

WIDTH = 9.6  # inches
GREY = "#6b7480"
RATE_COLOURS = {
    "incompatibility": "#c2410c",
    "insufficiency": "#6d4fc2",
    "inconsistency": "#0f766e",
    "shortcut": "#be185d",
}
_METHODS = {
    "lagrangian": ("#0b63b6", "o"),
    "penalty": ("#dd8500", "s"),
    "semantic": ("#009e73", "^"),
    "semantic-split": ("#7a9a01", "v"),
    "surrogate": ("#56b4e9", "P"),
    "unconstrained": (GREY, "X"),
    "repair": ("#c45c9c", "D"),
}
_STYLE: Any = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
    "text.usetex": False,
    "axes.titlesize": 10,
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
    "axes.ymargin": 0.1,
    "figure.constrained_layout.wspace": 0.05,
    "figure.constrained_layout.hspace": 0.08,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE):
        yield


def look(method: str) -> dict[str, Any]:
    colour, marker = _METHODS.get(method, ("#1f2933", "*"))
    return {"color": colour, "marker": marker, "zorder": 3 + (method == "lagrangian")}


def in_percent(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda value, _: f"{round(100 * value, 6) + 0:g}%")


def add_legend(figure: Figure) -> None:
    """One entry for each label on any of the figure's axes."""
    found = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if found:
        figure.legend(
            found.values(),
            found,
            loc="outside upper center",
            ncols=min(len(found), 7),
            columnspacing=1.2,
            handletextpad=0.5,
        )


@styled()
def svg(figure: Figure) -> str:
    """An <svg> element whose text is text, so the browser's fonts draw any script."""
    buffer = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = buffer.getvalue()
    return re.sub(r"<style.*?</style>", "", text[text.index("<svg") :], count=1, flags=re.DOTALL)
