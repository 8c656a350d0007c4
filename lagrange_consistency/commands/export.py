"""This subcommand writes the tables and figures of a paper."""

from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from lagrange_consistency.commands.output import DONE, say
from lagrange_consistency.export.selection import Selection

_EVERY_STUDY = Selection()


def export(
    folders: Positional[tuple[Path, ...]] = (),
    *,
    out: Path,
    selection: Annotated[Selection, arg(name="")] = _EVERY_STUDY,
) -> int:
    """Write LaTeX and Markdown tables and PDF figures, from results folders or from MLflow.

    Args:
        folders: Results folders of the same data, which are pooled. Without any, MLflow is read.
        out: The folder to write to. No file in it is overwritten.
    """
    from lagrange_consistency.export.paper import export_results

    export_results(folders, out, None if selection == _EVERY_STUDY else selection, say)
    return DONE
