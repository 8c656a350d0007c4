"""What the analysis commands share: their options, their errors and their files."""

import io
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd
import tyro
from matplotlib.figure import Figure

from analysis.logged import Options
from analysis.tables import Table
from lagrange_consistency import cli, storage
from lagrange_consistency.commands.output import DONE
from lagrange_consistency.report.style import styled
from lagrange_consistency.report.text import plain
from lagrange_consistency.spreadsheets import write_csv

Outputs = Mapping[str, Table | Figure | pd.DataFrame]
"""By the stem of their files."""


def run(name: str, build: Callable[[Options], Outputs], arguments: Sequence[str] | None) -> int:
    def command() -> int:
        options = tyro.cli(
            Options, prog=f"python -m analysis.{name}", description=build.__doc__, args=arguments
        )
        numbered = (Path("results") / f"{name}-{number}" for number in itertools.count(1))
        folder = options.out or next(path for path in numbered if not path.exists())
        _write(outputs := build(options), folder)
        print(plain(f"Wrote to {folder}: {', '.join(outputs)}"))
        return DONE

    return cli.run(command)


def _write(outputs: Outputs, folder: Path) -> None:
    """Nothing is written if any of the files exists."""
    files: dict[str, bytes | pd.DataFrame] = {}
    for stem, output in outputs.items():
        if isinstance(output, Table):
            files |= {f"{stem}.md": output.markdown().encode(), f"{stem}.tex": output.latex().encode()}
        elif isinstance(output, Figure):
            files |= {f"{stem}.{kind}": _picture(output, kind) for kind in ("pdf", "png")}
        else:
            files[f"{stem}.csv"] = output
    storage.refuse_existing(*(folder / name for name in files))
    for name, content in files.items():
        if isinstance(content, bytes):
            storage.write_bytes(folder / name, content)
        else:
            write_csv(folder / name, content)


@styled()
def _picture(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()
