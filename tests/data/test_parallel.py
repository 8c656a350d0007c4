import os
import select
import subprocess
import sys
import threading
import time

import pytest

from lagrange_consistency.data import parallel


@pytest.mark.parametrize(("quick", "threaded"), [(60.0, False), (-0.03, True)])
def test_results_keep_their_order_and_only_slow_work_gets_threads(quick, threaded):
    with parallel.in_parallel(lambda item: (item, threading.get_ident()), range(50), quick) as results:
        items, threads = zip(*results, strict=True)
    assert items == tuple(range(50))
    assert (set(threads) != {threading.get_ident()}) == threaded


def test_only_much_quick_work_gets_processes(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    monkeypatch.setattr(parallel, "_TOLERATED", 0.0)

    def work(item):
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            pass
        return item, os.getpid()

    for start, elsewhere in [(60.0, False), (0.0, True)]:
        monkeypatch.setattr(parallel, "PROCESS_START", start)
        with parallel.in_parallel(work, range(20), 60.0, processes=True) as results:
            items, processes = zip(*results, strict=True)
        workers = set(processes) - {os.getpid()}
        assert items == tuple(range(20)) and bool(workers) == elsewhere
    for worker in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)


def test_no_process_outlives_a_killed_parent(request):
    script = """
import contextlib, os, time
from lagrange_consistency.data import parallel
next(parallel._in_processes(time.sleep, [0, 600, 600], 2, contextlib.ExitStack()))
os.kill(os.getpid(), 9)
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(
        command, cwd=request.config.rootpath, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as parent:
        assert parent.wait(120) == -9
        # The pipe ends only when every process that inherited it has.
        assert select.select([parent.stdout], [], [], 120)[0] and parent.stdout.read() == b""
