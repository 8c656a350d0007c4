"""The analysis commands share these options, and this way of writing their files."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from lagrange_consistency import cli
from lagrange_consistency.commands.output import DONE, say
from lagrange_consistency.export.files import Outputs, write
from lagrange_consistency.export.selection import Selection


@dataclass(frozen=True)
class Options(Selection):
    """These options choose the logged studies to read, and where to write."""

    out: Path | None = None
    """The folder to write to. Default: a new one under results/."""


def run(name: str, build: Callable[[Options], Outputs], arguments: Sequence[str] | None) -> int:
    """Run the command `analysis.NAME`, which writes what `build` returns, and return its exit status."""

    def command() -> int:
        options = tyro.cli(
            Options, prog=f"python -m analysis.{name}", description=build.__doc__, args=arguments
        )
        numbered = (Path("results") / f"{name}-{number}" for number in itertools.count(1))
        folder = options.out or next(path for path in numbered if not path.exists())
        write(outputs := build(options), folder)
        say(f"Wrote to {folder}: {', '.join(outputs)}")
        return DONE

    return cli.run(command)
