import os
import platform
import tempfile
from pathlib import Path
from typing import Literal, get_args

import pandas as pd
import torch
import tyro

from experiments.speed import release, scale, sooner, throughput, uses
from experiments.speed.timing import Bench
from experiments.tasks import markdown
from lagrange_consistency.data.phantom import phantom_task
from lagrange_consistency.training.device import choose_device, has_bf16

Part = Literal["release", "throughput", "sooner", "frontier", "scale", "uses"]
PARTS = (
    release.measure,
    throughput.measure,
    sooner.against_searches,
    sooner.frontier,
    scale.measure,
    uses.measure,
)


def main(
    parts: tuple[Part, ...] = ("release", "throughput", "sooner"),
    data: Path | None = None,
    backbone: str | None = None,
    image_size: int | None = None,
    device: str | None = None,
    rounds: int = 3,
    grid: bool = True,
    scratch: Path | None = None,
) -> None:
    """Time each contestant in a process of its own. Leave the machine idle meanwhile.

    Args:
        parts: The tables to make. `scale` and `uses` need Linux, and `scale` 16 GB of disk.
        data: The task file of the other parts. Default: the synthetic phantom.
        backbone: The untrained network of `release`, `sooner` and `frontier`. Default: the device's.
        image_size: Their images' side.
        device: `cpu` or `cuda`.
        rounds: Timings of each, taken in turn. Medians are shown.
        grid: Run the thesis's grid, once. It takes most of the time.
        scratch: Where to put the files that are made and removed. Default: the system's temporary folder.
    """
    chosen = choose_device(device)
    name = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else platform.machine()
    precision = "bf16" if has_bf16(chosen) else "no bf16"
    print(f"{name}, {precision}, {os.cpu_count()} cores, torch {torch.__version__}\n")
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        task = (data or phantom_task()).absolute()
        bench = Bench(task, str(chosen), rounds, grid, Path(folder).absolute(), backbone, image_size)
        for part in parts:
            print(markdown(pd.DataFrame(PARTS[get_args(Part).index(part)](bench))), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
