import errno
import multiprocessing
import os
import signal
from pathlib import Path

import pytest

from lagrange_consistency import Results, storage
from lagrange_consistency.cli import main
from lagrange_consistency.studies.jobs import calls
from lagrange_consistency.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_reporting")
OPTIONS = (
    "--methods lagrangian semantic --semantic-trials 2 --eps 0.3 --steps 12 --image-size 16 --device cpu"
)


def budget(task, out, *more):
    return main(["budget", "--data", str(task), "--out", str(out), *OPTIONS.split(), *more])


def contents(folder):
    rows = Results(folder).rows
    files = [(folder / name).read_bytes() for name in [*rows["model"], *rows["predictions"]]]
    return rows.drop(columns=["seconds", "run_id"]).to_dict(), files


def killed_while_writing(task, out, pattern, count):
    """Runs in a process of its own, which dies just before the count-th such file is put in place."""
    calls.CHECKPOINT_SECONDS = calls.CHECKPOINT_SPACING = 0
    replace, seen = Path.replace, []

    def dying(scratch, path):
        seen.extend([path] * path.match(pattern))
        if len(seen) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(scratch, path)

    Path.replace = dying
    budget(task, out)


@pytest.fixture
def unbroken(small_phantom, tmp_path):
    assert budget(small_phantom, tmp_path / "unbroken") == 0
    return contents(tmp_path / "unbroken")


def test_kills_at_several_moments_change_no_result(small_phantom, tmp_path, unbroken):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lagrange_consistency.studies.comparison", "torch._dynamo"])
    moments = [
        ("warm-up-*.pt", 3),
        ("lagrangian-*.checkpoint.pt", 4),
        ("semantic-*.json", 2),
        ("results.csv", 1),
    ]
    for moment in moments:
        arguments = (str(small_phantom), str(tmp_path / "out"), *moment)
        process = context.Process(target=exec, args=(_KILL.format(file=__file__, arguments=arguments), {}))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert budget(small_phantom, tmp_path / "out") == 0
    assert contents(tmp_path / "out") == unbroken
    assert not list((tmp_path / "out").rglob(".partial-*"))


_KILL = "import runpy; runpy.run_path({file!r})['killed_while_writing'](*{arguments!r})"


def test_ctrl_c_loses_no_step_that_was_saved(small_phantom, tmp_path, unbroken, monkeypatch, capsys):
    monkeypatch.setattr(calls, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(calls, "CHECKPOINT_SPACING", 0)
    rate, steps = Trainer._learning_rate, []

    def interrupted(trainer):
        steps.append(trainer.step)
        if len(steps) == 15:
            raise KeyboardInterrupt
        return rate(trainer)

    monkeypatch.setattr(Trainer, "_learning_rate", interrupted)
    assert budget(small_phantom, tmp_path / "out") == 130
    assert "the same command goes on" in capsys.readouterr().err
    assert budget(small_phantom, tmp_path / "out") == 0
    assert steps == [*range(12), 6, 7, 8, *range(8, 12), *range(6, 12)]
    assert contents(tmp_path / "out") == unbroken


def test_a_full_disk_loses_no_finished_training(small_phantom, tmp_path, unbroken, monkeypatch, capsys):
    write = storage.write_bytes

    def full(path, content):
        if path.name.startswith("semantic"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "write_bytes", full)
        assert budget(small_phantom, tmp_path / "out") == 1
    assert "No space left on device" in capsys.readouterr().err
    finished = Results(tmp_path / "out").trainings()
    assert budget(small_phantom, tmp_path / "out") == 0
    assert len(finished) == 1 and finished.items() <= Results(tmp_path / "out").trainings().items()
    assert contents(tmp_path / "out") == unbroken


def test_a_nan_loss_ends_with_a_clear_message(small_phantom, tmp_path, capsys):
    assert budget(small_phantom, tmp_path / "out", "--learning-rate", "1e30") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "NaN" in line and "--learning-rate" in line
    assert not (tmp_path / "out" / "results.csv").exists()
