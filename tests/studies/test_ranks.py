import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from lagrange_consistency import Results
from lagrange_consistency.training import ranks

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def two(request, small_phantom, tmp_path_factory):
    if request.param == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    folder = tmp_path_factory.mktemp("ranks")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launch, Path(__file__).with_name("ranks_program.py"), small_phantom, request.param],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1))
    return SimpleNamespace(first=first, second=second, results=Results(folder / "out"), done=done)


def test_two_ranks_meet_the_budget_with_identical_multipliers(two):
    rows = two.results.rows.set_index("method")
    assert (
        rows.loc["lagrangian", ["met", "within_target"]].all()
        and not rows.loc["unconstrained", "within_target"]
    )
    assert two.results.manifest["plan"]["ranks"] == 2
    assert two.first["trainings"] == two.second["trainings"]
    history = two.first["trainings"][0]["history"]
    assert len({entry.get("multiplier/incompatibility") for entry in history}) > 10


def test_one_rank_writes_and_speaks(two):
    assert two.first["written"] and not [path for path in two.second["written"] if "/cache/" not in path]
    assert two.done.stdout.count("Report:") == 1
    assert two.results.rows["run_id"].all()
    assert "Warning" not in two.done.stderr and "Traceback" not in two.done.stderr


def test_an_error_ends_every_rank_alike_and_leaves_them_in_step(two):
    assert two.first["statuses"] == two.second["statuses"] == [1, 0, 2]


def test_a_budget_in_your_own_loop_counts_over_all_ranks(two):
    (shared, whole), of_shares, of_whole = two.first["own loop"]
    assert shared == whole and of_shares == of_whole
    assert two.first["own loop"] == two.second["own loop"]


@pytest.mark.parametrize("count", [1, 2, 3, 8])
@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 100])
def test_the_shares_of_the_ranks_hold_each_row_once(count, size, monkeypatch):
    monkeypatch.setattr(ranks, "count", lambda: count)
    shares = []
    for rank in range(count):
        monkeypatch.setattr(ranks, "own", lambda rank=rank: rank)
        shares.append(list(range(size))[ranks.share(size)])
    padded = [row for share in shares for row in [*share, *[-1] * (len(shares[0]) - len(share))]]
    assert all(shares) and padded[:size] == list(range(size))
