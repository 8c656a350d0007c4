"""This script times each GPU option once, and prints each figure as it comes."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from experiments.speed.throughput import BATCH, images_a_second, ours, with_plain_pytorch
from experiments.speed.timing import Bench, apart
from lagrange_consistency.data.phantom import phantom_task

SIZE, INTERVALS = 224, 8  # the intervals between readings that are timed
OPTIONS: dict[str, dict[str, Any]] = {
    "by default": {},
    "--no-cuda-graph": {"cuda_graph": False},
    "--no-images-on-device": {"images_on_device": False},
    "--compile": {"compile": True},
}


def main(device: str = "cuda") -> None:
    task = phantom_task().absolute()
    print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(task, device, 1, False, Path(folder))
        for options in ((), ("--reuse-graphs",)):
            seconds = bench.budget("--eps", 0.05, *options).seconds
            print(
                f"The default comparison, untrained weights {' '.join(options)}: {seconds:.0f} s", flush=True
            )
    plain = apart(images_a_second, with_plain_pytorch, {}, task, SIZE, device, INTERVALS)
    print(f"ResNet-18, {SIZE} px, batch {BATCH}, plain PyTorch: {plain:.0f} images a second", flush=True)
    for name, settings in OPTIONS.items():
        speed = apart(images_a_second, ours, settings, task, SIZE, device, INTERVALS)
        print(f"Ours {name}: {speed:.0f} images a second, {speed / plain:.2f} times as many", flush=True)


if __name__ == "__main__":
    main()
