"""Tables and figures are written to a folder together, and never over a file that exists."""

import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from lagrange_consistency import storage
from lagrange_consistency.export import markup
from lagrange_consistency.report.style import styled
from lagrange_consistency.report.wording import Table
from lagrange_consistency.spreadsheets import csv_bytes


class Plot(NamedTuple):
    """A plot is a figure with its caption."""

    figure: Figure
    caption: str


Outputs = Mapping[str, Table | Plot | pd.DataFrame]
"""These are the things to write, by the stems of their files."""


def write(outputs: Outputs, folder: Path) -> list[Path]:
    """Write each output, and main.tex and main.md with all of them. If any file exists, none is written."""
    files: dict[str, bytes] = {}
    latex, markdown = {}, []
    for stem, output in outputs.items():
        if isinstance(output, Table):
            latex[stem] = markup.latex_table(output, stem)
            markdown.append(markup.markdown_table(output))
            files[f"{stem}.md"] = markdown[-1].encode()
        elif isinstance(output, Plot):
            latex[stem] = markup.latex_figure(stem, output.caption)
            markdown.append(f"![{stem}]({stem}.png)\n\n{markup.markdown_text(output.caption)}\n")
            files |= {f"{stem}.{kind}": _picture(output.figure, kind) for kind in ("pdf", "png")}
        else:
            files[f"{stem}.csv"] = csv_bytes(output)
    files |= {f"{stem}.tex": text.encode() for stem, text in latex.items()}
    files |= {"main.md": "\n".join(markdown).encode(), "main.tex": markup.latex_document(latex).encode()}
    storage.refuse_existing(*(folder / name for name in files))
    for name, content in files.items():
        storage.write_bytes(folder / name, content)
    return [folder / name for name in files]


@styled()
def _picture(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    # Journals refuse Type 3 fonts, which are matplotlib's default.
    with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format=kind, dpi=130, bbox_inches="tight")
    return buffer.getvalue()
