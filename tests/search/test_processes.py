"""Threads, forks and Ctrl-C."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_nearest
from running import posix, python

from nearkin import Index
from nearkin.parallel import run_tasks


def test_tasks_run_on_as_many_threads_as_asked_and_errors_come_back():
    barrier = threading.Barrier(3, timeout=60)
    idents = run_tasks(lambda _: (barrier.wait(), threading.get_ident())[1], range(6), 3)
    assert len(set(idents)) == 3
    with pytest.raises(ZeroDivisionError):
        run_tasks(lambda number: 1 / number, range(9), 3, np.zeros(1, np.uint8), brief=False)


def test_threads_share_one_index(build, rng):
    X = rng.normal(size=(5000, 6))
    index = build(X)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: index.query(X, 3), range(4)):
            assert_nearest(found, index.query(X, 3))


@posix
def test_a_forked_child_searches_on_threads_of_its_own():
    assert (
        python("""
        import os
        X = rng.normal(size=(50_000, 3))
        index = nearkin.Index(X, n_jobs=2)
        expected = index.query(X, 3)
        if os.fork() == 0:
            oracle.assert_nearest(index.query(X, 3), expected)
            os._exit(0)
        print(os.wait()[1])
    """)
        == "0"
    )


@posix
@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_ctrl_c_ends_a_search_and_its_threads_and_the_index_still_works(algorithm):
    assert (
        python(f"""
        import os, signal, threading, time
        from nearkin import parallel as threads
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = rng.normal(size=(200_000, 40))
        index = nearkin.Index(X, algorithm="{algorithm}")
        before = index.query(X[:3], 2)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            index.query(np.broadcast_to(X[0] * 0, (20_000_000, 40)), 1)
        except KeyboardInterrupt:
            print("interrupted")
        while len(threads._idle) < sum(one.name == "nearkin" for one in threading.enumerate()):
            time.sleep(0.01)
        oracle.assert_nearest(index.query(X[:3], 2), before)
    """)
        == "interrupted"
    )


def test_working_memory_does_not_grow_with_the_batch(rng, monkeypatch):
    monkeypatch.setattr("nearkin.search.cpu.backend._ROUND_QUERIES", 1 << 14)
    index = Index(rng.normal(size=(50_000, 3)), n_jobs=1)

    def working(count):
        Q = rng.normal(size=(count, 3)).astype(np.float32)
        tracemalloc.start()
        found = index.query(Q, 1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - found.distances.nbytes - found.indices.nbytes

    working(1 << 14)
    assert working(1 << 19) - working(1 << 15) < 1 << 18  # under a byte for each added query
