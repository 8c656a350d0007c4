import threading

import pytest

from lagrange_consistency.data import parallel


@pytest.mark.parametrize(("quick", "threaded"), [(60.0, False), (-0.03, True)])
def test_results_keep_their_order_and_only_slow_work_gets_threads(quick, threaded):
    with parallel.in_parallel(lambda item: (item, threading.get_ident()), iter(range(50)), quick) as results:
        items, threads = zip(*results, strict=True)
    assert items == tuple(range(50))
    assert (set(threads) != {threading.get_ident()}) == threaded
