"""Whole comparisons are timed against the same commands in an earlier commit, which git supplies."""

import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from experiments.speed.timing import CHECKOUT, Bench, Table

RELEASE = "8c74ed8"
ON_CPU = {
    "The default comparison, 3 seeds": ("--seeds", 0, 1, 2),
    "The default comparison in fp32": ("--precision", "fp32"),
}


def measure(bench: Bench) -> Table:
    """Time each command in turn with the release's code and with today's. Seconds are medians."""
    on_gpu = bench.device != "cpu"
    earlier, table = replace(bench, source=_unpack(bench.scratch)), []
    works: dict[str, tuple[object, ...]] = {"The default comparison": ()} if on_gpu else dict(ON_CPU)
    its_best = ("--cuda-graph", "--images-on-device") * on_gpu  # which are now the default
    for work, options in works.items():
        pairs = [(earlier.budget(*options, *its_best), bench.budget(*options)) for _ in range(bench.rounds)]
        before, now = np.median([[run.seconds for run in pair] for pair in pairs], axis=0)
        memory = max(pair[1].gigabytes for pair in pairs)
        row = {"work": work, f"seconds at {RELEASE}": f"{before:.0f}", "seconds now": f"{now:.0f}"}
        table.append(row | {"ratio": f"{before / now:.2f}", "GB now": f"{memory:.1f}"})
    return table


def _unpack(scratch: Path) -> Path:
    archive = scratch / f"{RELEASE}.tar"
    subprocess.run(
        ["git", "archive", "-o", archive, RELEASE, "lagrange_consistency"], cwd=CHECKOUT, check=True
    )
    with tarfile.open(archive) as file:
        file.extractall(scratch / RELEASE, filter="data")
    return scratch / RELEASE
