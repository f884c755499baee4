"""20M x 8 from Parquet, on worker processes with little memory, beside one process."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import nearkin
import nearkin.distributed
from benchmarks.measuring import in_new_process, oracle, print_header, print_row, seconds

ROWS, COLUMNS, FILES, K = 20_000_000, 8, 20, 10
BATCHES = (10_000, 100_000, 1_000_000)
# One process needs more than this for the rows and their index.
WORKER_BYTES = 2.5e9


def _queries() -> np.ndarray:
    return np.random.default_rng(1).normal(size=(max(BATCHES), COLUMNS))


def _timed(build: Callable[[], Any]) -> tuple[list[float], list[object]]:
    """Return the best of two times for the build and for each batch, and the answers."""
    Q, runs = _queries(), []
    for _ in range(2):
        index, start = None, time.perf_counter()
        index, times, answers = build(), [], []
        for size in (0, *BATCHES):
            if size:
                answers.append(index.query(Q[:size], K))
            times.append(time.perf_counter() - start)
            start = time.perf_counter()
        runs.append(times)
    return np.min(runs, axis=0).tolist(), answers


def _peak_megabytes() -> float:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _in_one_process(folder: str) -> tuple[list[float], list[object], float]:
    times, answers = _timed(lambda: nearkin.Index(pd.read_parquet(folder).to_numpy()))
    peak, X = _peak_megabytes(), np.ascontiguousarray(pd.read_parquet(folder))
    np.testing.assert_array_equal(answers[0].indices[:10], oracle(X, _queries()[:10], K))
    return times, answers, peak


def _on_workers(folder: str) -> tuple[list[float], list[object], float]:
    options = {"memory_limit": WORKER_BYTES, "host": "127.0.0.1", "dashboard_address": None}
    workers = len(os.sched_getaffinity(0))
    with LocalCluster(workers, threads_per_worker=1, **options) as cluster, Client(cluster) as c:
        times, answers = _timed(lambda: nearkin.distributed.Index(folder))
        return times, answers, max(c.run(_peak_megabytes).values())


def main() -> None:
    rng, names = np.random.default_rng(0), [f"x{column}" for column in range(COLUMNS)]
    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            part = pd.DataFrame(rng.normal(size=(ROWS // FILES, COLUMNS)), columns=names)
            part.to_parquet(Path(folder, f"{number:02}.parquet"), use_dictionary=False)
        print_header(
            "", "Read and build", *(f"{size:,} queries" for size in BATCHES), "All", "Peak MB"
        )
        alone, expected, peak = in_new_process(_in_one_process, folder)
        alone.append(sum(alone))
        print_row("One process", *map(seconds, alone), f"{peak:,.0f}")
        times, answers, peak = in_new_process(_on_workers, folder)
        np.testing.assert_equal(answers, expected)
        times.append(sum(times))
        print_row("Workers", *map(seconds, times), f"{peak:,.0f} each")
        print_row("Overhead", *(f"{t / a - 1:.0%}" for t, a in zip(times, alone, strict=True)), "")
