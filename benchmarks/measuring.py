"""Timing, peak memory, the float64 oracle and Markdown tables."""

import ctypes
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

CHECKED = 100  # queries compared with the oracle


def best_time(job: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """Return the best time and the result. Up to nine runs are made, or 200 of a tiny job."""
    times: list[float] = []
    while not times or (
        (len(times) < 9 or (len(times) < 200 and sum(times) < 0.05))
        and sum(times[1:]) + times[-1] < budget * 2
    ):
        result = None
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def _status(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_megabytes(job: Callable[[], Any]) -> tuple[float, Any]:
    """Return how far the process's resident memory rose during `job`. NaN except on Linux."""
    if not Path("/proc/self/clear_refs").exists():
        return np.nan, job()
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before, result = _status("VmRSS"), job()
    return _status("VmHWM") - before, result


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Keep one contender's threads and memory away from the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def oracle(X: np.ndarray, Q: np.ndarray, k: int, metric: str = "euclidean") -> np.ndarray:
    """Return the rows that direct float64 distances give, by (distance, row)."""
    X, nearest = X.astype(np.float64, copy=False), []
    for query in Q:
        distances = cdist(query[None], X, metric)[0]
        close = np.flatnonzero(distances <= np.partition(distances, k - 1)[k - 1])
        nearest.append(close[np.argsort(distances[close], kind="stable")[:k]])
    return np.array(nearest)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row("---", *["---:"] * (len(names) - 1))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{value * 1e3:.3g} ms"
