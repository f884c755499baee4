"""Adding rows one at a time, each followed by a query, beside rebuilding."""

import time

import numpy as np

from benchmarks import measuring
from benchmarks.datasets import normal
from nearkin import Index


def main() -> None:
    X, more, Q = normal(1_000_000, 3), normal(10_000, 3, seed=1), normal(10_000, 3, seed=2)
    times = []
    for _ in range(4):
        index, start = Index(X), time.perf_counter()
        for row in range(len(more)):
            index.add(more[row : row + 1])
            found = index.query(Q[row : row + 1], 5)
        times.append(time.perf_counter() - start)
    np.testing.assert_array_equal(found.indices, measuring.oracle(np.r_[X, more], Q[-1:], 5))
    rebuilding = measuring.best_time(lambda: Index(X))[0]
    measuring.print_header("1M x 3", "10,000 adds and queries", "One rebuild", "Rebuilds' worth")
    cells = map(measuring.seconds, (min(times), rebuilding))
    measuring.print_row("k = 5", *cells, f"{min(times) / rebuilding:.1f}")
