"""An index's memory beside its data's, and a query's working memory as the batch grows."""

import tracemalloc

import numpy as np

from benchmarks import measuring
from benchmarks.datasets import normal
from nearkin import Index

_CASES = [
    (1_000_000, 3, np.float64, (1_000_000, 10_000_000)),
    (10_000_000, 3, np.float64, (1_000_000, 10_000_000)),
    (10_000_000, 3, np.float32, (1_000_000, 10_000_000)),
    (1_000_000, 16, np.float32, (2_000, 20_000)),
    (100_000, 128, np.float32, (2_000, 100_000)),
    (1_000_000, 128, np.float32, (2_000, 20_000)),
]


def _working_megabytes(index: Index, Q: np.ndarray) -> float:
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    answer = sum(part.nbytes for part in index.query(Q, 5))
    return (tracemalloc.get_traced_memory()[1] - before - answer) / 2**20


def main() -> None:
    """Count with `tracemalloc`, which sees every NumPy array; kernels allocate nothing."""
    measuring.print_header("Data", "Index / data", "While building", "Working memory by batch")
    for rows, columns, dtype, batches in _CASES:
        X, Q = normal(rows, columns, dtype), normal(batches[-1], columns, dtype, seed=1)
        Index(X).query(Q[:5000], 5)
        tracemalloc.start()
        index = Index(X)
        kept, peak = (size / X.nbytes for size in tracemalloc.get_traced_memory())
        working = [f"{_working_megabytes(index, Q[:size]):.0f} MB at {size:,}" for size in batches]
        tracemalloc.stop()
        name = f"{rows:,} x {columns}, {X.dtype}"
        measuring.print_row(name, f"{kept:.2f}", f"{peak:.2f}", "; ".join(working))
