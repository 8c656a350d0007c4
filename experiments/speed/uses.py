"""Each command and its Python form, on a small and a large synthetic input, with a CPU's default network."""

import shutil

from experiments.speed import synthetic
from experiments.speed.timing import COMMAND, Bench, Table

SIZES = (1000, 100_000)
MODEL = "'out/models/lagrangian-eps0.05-seed0.safetensors'"
# A function is timed after its imports, and a command from the start of Python.
FUNCTION = """
import sys, time, torch
from pathlib import Path
from lagrange_consistency import *
from lagrange_consistency.data.mimic import build_task, label_table
data = Path(sys.argv[1])
task = data / "task" / "task.yaml"
started = time.perf_counter()
{}
print(time.perf_counter() - started)
"""
OWN_LOOP = """
budget, count = Budget(EDEMA), int(data.name)
for classes, findings in zip(torch.randn(count, 4).split(64), torch.randn(count, 7).split(64)):
    budget.loss(classes.requires_grad_(), findings).backward()
budget.update(torch.randn(count, 4), torch.randn(count, 7), torch.arange(count) // 4)
"""
USES = {  # in an order in which each finds what it needs; `check` fills the cache
    "`mimic`": (
        "mimic {data}/jpg --reports {data}/reports.zip --out made",
        "build_task(data / 'jpg', data / 'reports.zip', Path('made-too'))",
    ),
    "`label`": (
        "label {data}/reports.csv --column report --out labelled.csv",
        "label_table(data / 'reports.csv', Path('labelled-too.csv'), 'report')",
    ),
    "`init`": ("init {data}/task/labels.csv --out draft.yaml", None),
    "`check`": ("check {task}", None),
    "`budget --methods lagrangian`": (
        "budget --data {task} --methods lagrangian --image-size 48 --backbone small --out out",
        "compare(Comparison(task, methods=('lagrangian',), recipe=Recipe(image_size=48, backbone='small')))",
    ),
    "The same again, finished": (
        "budget --data {task} --methods lagrangian --image-size 48 --backbone small --out out",
        None,
    ),
    "`tune --trials 2`": (
        "tune --data {task} --trials 2 --image-size 48 --backbone small",
        "tune(Tuning(task, trials=2, recipe=Recipe(image_size=48, backbone='small'), out=Path('tuned')))",
    ),
    "`predict`": (
        f"predict {MODEL[1:-1]} {{data}}/jpg --out predicted.csv",
        f"load_model({MODEL}).predict(data / 'jpg')",
    ),
    "`evaluate`": (f"evaluate {MODEL[1:-1]} {{task}}", f"evaluate(load_model({MODEL}), task)"),
    "`Budget`: one epoch's `loss`, and an `update`": (None, OWN_LOOP),
}


def measure(bench: Bench) -> Table:
    table = {name: {"seconds": name} for name in USES}
    for count in SIZES:
        data, home = bench.scratch / str(count), bench.scratch / "uses"
        task = synthetic.mimic_like(data, count)
        home.mkdir()
        for name, (command, function) in USES.items():
            times = ["-", "-"]
            if command:
                words = [word.format(data=data, task=task) for word in command.split()]
                times[0] = f"{bench.python(COMMAND, *words, home=home).seconds:.1f}"
            if function:
                printed = bench.python(FUNCTION.format(function), data, home=home).output
                times[1] = f"{float(printed.split()[-1]):.1f}"
            table[name] |= {f"command, {count:,} images": times[0], f"Python, {count:,}": times[1]}
        shutil.rmtree(home)
    return list(table.values())
