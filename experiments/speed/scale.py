"""MIMIC-CXR's size, on synthetic data: decoding, starting, memory, growth, and hundreds of rules."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from experiments.speed import synthetic
from experiments.speed.timing import COMMAND, Bench, Table, apart
from lagrange_consistency import Limits, Recipe
from lagrange_consistency.data.cache import cached_images
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.methods.method import Training
from lagrange_consistency.training.defaults import make_plan
from lagrange_consistency.training.trainer import Trainer
from lagrange_consistency.training.validation import Validator

SIZES, JPEGS, SIDE = (24_000, 238_000), 2000, 224
STEPS, BATCH = 40, 32
# The command, which prints the time of each step and leaves after so many.
CUT_SHORT = f"""
import os, time
from lagrange_consistency.studies.jobs.calls import _Saver

def on_step(saver, trainer):
    print("step at", time.time(), flush=True)
    if trainer.step == {STEPS}:
        os._exit(0)

_Saver.on_step = on_step
{COMMAND}
"""


def measure(bench: Bench) -> Table:
    small, large = (_at_size(bench, count) for count in SIZES)
    table = [
        {
            "synthetic images": name,
            f"{SIZES[0]:,}": f"{small[name]:.1f}",
            f"{SIZES[1]:,}": f"{large[name]:.1f}",
        }
        for name in small
    ]
    lines = apart(_decoding, bench.scratch / "large"), *(apart(_rules, bench, *each) for each in NETWORKS)
    print("\n\n".join(lines), end="\n\n")
    return table


def _at_size(bench: Bench, count: int) -> dict[str, float]:
    task, home = synthetic.mimic_like(bench.scratch / str(count), count), bench.scratch / "scale"
    study = "budget", "--data", task, "--methods", "lagrangian", "--jobs", 1
    common = *study, "--device", bench.device, "--image-size", SIDE
    home.mkdir()
    found = {}
    for name in ("First run, which fills the cache", "Second run", "Third run"):
        run = bench.python(CUT_SHORT, *common, "--backbone", "resnet18", "--no-pretrained", home=home)
        shutil.rmtree(home / "results")
        steps = [float(line.split()[-1]) for line in run.output.splitlines() if line.startswith("step at")]
        found[f"{name}: seconds to the end of ResNet-18's first step"] = steps[0] - run.started
    found["Its images a second"] = BATCH / np.diff(steps[STEPS // 4 :]).mean()
    found["Its own memory, GB"] = run.gigabytes
    whole = bench.python(COMMAND, *common, "--backbone", "small", "--steps", 300, home=home)
    shutil.rmtree(home)
    return found | {
        "A whole command, 300 steps of `small`: seconds": whole.seconds,
        "That command's own memory, GB": whole.gigabytes,
    }


def _decoding(folder: Path) -> str:
    paths = synthetic.large_jpegs(folder, JPEGS)
    os.environ["LAGRANGE_CONSISTENCY_CACHE"] = str(folder / "cache")
    started = time.perf_counter()
    cached_images(paths, Preprocessing(SIDE, 1), None)
    ours, started = JPEGS / (time.perf_counter() - started), time.perf_counter()
    for path in paths[:100]:
        Image.open(path).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    plain = 100 / (time.perf_counter() - started)
    return (
        f"{JPEGS:,} JPEGs of {paths[0].stat().st_size / 1e6:.1f} MB are cached at {ours:.0f} a second, which "
        f"is {SIZES[1] / ours / 60:.0f} minutes for {SIZES[1]:,}. A plain loop does {plain:.0f}."
    )


NETWORKS = (("resnet18", SIDE, 6), ("small", 48, 150))  # with the size, and the steps of one timing


def _rules(bench: Bench, backbone: str, size: int, steps: int) -> str:
    dataset = load_dataset(read_cohort(bench.task), size, size)
    rules, rng, count = synthetic.many_rules(), np.random.default_rng(0), len(dataset.images)
    classes = rng.integers(len(rules.classes), size=count)
    cohort = replace(
        dataset.cohort, rules=rules, classes=classes, findings=rules.supports[classes].astype(np.int8)
    )
    dataset = replace(dataset, cohort=cohort)
    recipe = Recipe(backbone=backbone, pretrained=False, steps=10**5, warm_up=0, device=bench.device)
    plan, validator = make_plan(recipe, dataset), Validator(dataset)
    methods = None, Training(Lagrangian(), Limits.of(0.05))
    trainers, seconds = [Trainer(dataset, validator, plan, 0, method) for method in methods], []
    for trainer in trainers * 6:
        started = time.perf_counter()
        trainer.run(trainer.step + steps)
        trainer.loss.item()
        seconds.append(time.perf_counter() - started)
    free, ruled = 1000 * np.median(np.reshape(seconds, (-1, 2))[1:], axis=0) / steps
    return (
        f"With {len(rules.classes)} classes and {len(rules.findings)} findings, a step of {backbone} "
        f"at {size} px takes {ruled:.1f} ms under a budget, and {free:.1f} ms without."
    )
