"""Time `check --no-images` on two synthetic tables that the task joins, at growing sizes.

python -m experiments.speed.join
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from experiments.speed.timing import COMMAND

TASK = """\
table: images.csv
join: {table: reports.csv, by: study}
drop: {view: [lateral]}
image: path
group: patient
label: grade
findings: [lines, opacity, effusion]
classes:
  none: {incompatible_with: [lines, opacity]}
  edema: {supported_by: [lines, opacity, effusion]}
"""


def write_task(folder: Path, rows: int) -> Path:
    """Write a table of images and one of reports, each with `rows` rows, in different orders."""
    rng, numbers = np.random.default_rng(0), np.arange(rows)
    images = pd.DataFrame({"study": 5 * 10**7 + numbers, "patient": 10**7 + numbers // 4})
    images["path"] = "files/p" + images["patient"].astype(str) + "/s" + images["study"].astype(str) + ".jpg"
    images["view"] = rng.choice(["AP", "PA", "lateral"], rows, p=[0.5, 0.4, 0.1])
    images["age"] = rng.integers(18, 95, rows)
    images.to_csv(folder / "images.csv", index=False)
    reports = {"study": rng.permutation(images["study"]), "grade": rng.choice(["none", "edema", ""], rows)}
    reports |= {name: rng.choice(["1", "0", ""], rows) for name in ("lines", "opacity", "effusion")}
    pd.DataFrame(reports).to_csv(folder / "reports.csv", index=False)
    (folder / "task.yaml").write_text(TASK)
    return folder / "task.yaml"


def main(rows: tuple[int, ...] = (125_000, 250_000, 500_000)) -> None:
    """Print the CPU seconds and the peak memory of the whole command, imports included. Needs Linux.

    Args:
        rows: The sizes of each of the two tables.
    """
    print("| Rows in each table | CPU seconds | Peak memory (GB) |\n|---|---|---|")
    for count in rows:
        with tempfile.TemporaryDirectory() as folder:
            task = write_task(Path(folder), count)
            command = [sys.executable, "-c", COMMAND, "check", str(task), "--no-images"]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise RuntimeError(f"check failed on {count:,} rows")
        print(f"| {count:,} | {usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss * 1024 / 1e9:.2f} |")


if __name__ == "__main__":
    tyro.cli(main)
