"""What test_ranks.py starts with torchrun. Each rank leaves what it saw in a file of its own."""

import json
import os
import sys
from pathlib import Path

import torch

from lagrange_consistency import EDEMA, Budget, storage
from lagrange_consistency.cli import main
from lagrange_consistency.training.trainer import Trainer

task, device, rank = *sys.argv[1:], int(os.environ["RANK"])
seen = {"trainings": [], "written": []}
finish, atomic = Trainer.finish, storage.atomic


def watched_finish(trainer):
    result = finish(trainer)
    weights = storage.digest([each.detach().cpu().numpy() for each in trainer.network.parameters()])
    seen["trainings"].append({"history": trainer.monitor.history, "weights": weights})
    return result


Trainer.finish = watched_finish
storage.atomic = lambda path: (seen["written"].append(str(path)), atomic(path))[1]
common = ["budget", "--data", task, "--device", device, "--image-size", "24", "--backbone", "small"]
common += ["--methods", "lagrangian", "unconstrained", "--eps", "0.1", "--batch-size", "32"]
seen["statuses"] = [
    main([*common, "--steps", "20", "--learning-rate", "1e30", "--out", "diverged"]),
    main([*common, "--steps", "200", "--out", "out"]),
    main([*common, "--steps", "201", "--out", "out"]),
]

logits = torch.randn(301, 11, generator=torch.Generator().manual_seed(0))
shared, whole, patients = Budget(EDEMA, 0.6, across_ranks=True), Budget(EDEMA, 0.6), torch.arange(301) // 3
readings = [
    shared.update(*logits[rank::2].split([4, 7], dim=1), patients[rank::2]),
    whole.update(*logits.split([4, 7], dim=1), patients),
]
seen["own loop"] = [[*each.rates, *each.targets] for each in readings], shared.multipliers, whole.multipliers
Path(f"rank{rank}.json").write_text(json.dumps(seen))
