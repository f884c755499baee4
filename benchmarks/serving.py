"""An index behind a service: opening it, sharing it, and answering while it is updated."""

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import psutil

import nearkin
from benchmarks import measuring
from benchmarks.datasets import normal

ROWS, COLUMNS, K = 1_000_000, 256, 10
_SECONDS, _UPDATES_A_SECOND = 15, 200


def _open(path: Path, mmap: bool) -> tuple[float, float, np.ndarray]:
    """Time a new process's first load, after its imports, and its first query."""
    load, _, query = nearkin.load, nearkin.Index, normal(1, COLUMNS, np.float32, 1)
    start = time.perf_counter()
    index = load(path, mmap=mmap)
    opened = time.perf_counter()
    found = index.query(query, K)
    return opened - start, time.perf_counter() - opened, found.indices


def _open_faiss(path: Path) -> tuple[float, float, np.ndarray]:
    start = time.perf_counter()
    index = faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)
    opened = time.perf_counter()
    _, found = index.search(normal(1, COLUMNS, np.float32, 1), K)
    return opened - start, time.perf_counter() - opened, found


def _serve(path: Path, mmap: bool, barrier: Any) -> None:
    index = nearkin.load(path, mmap=mmap)
    index.query(normal(500, COLUMNS, np.float32, 1), K)
    barrier.wait()  # to be measured
    barrier.wait()


def _megabytes(path: Path, mmap: bool, count: int) -> float:
    """Add up the proportional set sizes, which count a shared page once."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(count + 1)
    workers = [context.Process(target=_serve, args=(path, mmap, barrier)) for _ in range(count)]
    for worker in workers:
        worker.start()
    barrier.wait()
    total = sum(psutil.Process(worker.pid).memory_full_info().pss for worker in workers)
    barrier.wait()
    for worker in workers:
        worker.join()
    return total / 1e6


def _opening(X: np.ndarray, ids: np.ndarray) -> None:
    expected = measuring.oracle(X, normal(1, COLUMNS, np.float32, 1), K)
    measuring.print_header("1M x 256", "Open", "First query", "One process, MB", "Two, MB")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        path = Path(folder, "index")
        nearkin.Index(X, ids=ids).save(path)
        for name, mmap in ("Mapped", True), ("Read and verified", False):
            runs = [measuring.in_new_process(_open, path, mmap) for _ in range(3)]
            np.testing.assert_array_equal(runs[0][2], ids[expected])
            times = (measuring.seconds(min(run[step] for run in runs)) for step in (0, 1))
            measuring.print_row(
                name, *times, *(f"{_megabytes(path, mmap, n):,.0f}" for n in (1, 2))
            )
        flat = faiss.IndexFlatL2(COLUMNS)
        flat.add(X)
        faiss.write_index(flat, str(path))
        runs = [measuring.in_new_process(_open_faiss, path) for _ in range(3)]
        np.testing.assert_array_equal(runs[0][2], expected)
        times = (measuring.seconds(min(run[step] for run in runs)) for step in (0, 1))
        measuring.print_row("FAISS flat, mapped, without ids", *times, "", "")


def _latencies(
    name: str, ask: Callable[..., Any], update: Callable[..., Any], X: np.ndarray, ids: np.ndarray
) -> None:
    """Ask one query after another, while a thread replaces rows. `X` follows the updates."""
    rng, stop, Q = np.random.default_rng(2), threading.Event(), normal(999, X.shape[1], X.dtype, 1)

    def keep_updating() -> int:
        count, start = 0, time.perf_counter()
        while not stop.wait(max(start + count / _UPDATES_A_SECOND - time.perf_counter(), 0)):
            row = rng.integers(len(X), size=1)
            X[row] = rng.standard_normal(X.shape[1])
            update(ids[row], X[row])
            count += 1
        return count

    ask(Q[:1])
    with ThreadPoolExecutor(1) as pool:
        updates, times, end = pool.submit(keep_updating), [], time.perf_counter() + _SECONDS
        while (start := time.perf_counter()) < end:
            ask(Q[len(times) % len(Q)][None])
            times.append(time.perf_counter() - start)
        stop.set()
    np.testing.assert_array_equal(ask(Q[:1]), ids[measuring.oracle(X, Q[:1], K)])
    cells = map(measuring.seconds, np.quantile(times, [0.5, 0.99]))
    shape = f"{len(X):,} x {X.shape[1]}"
    measuring.print_row(
        shape, name, f"{len(times):,}", *cells, f"{updates.result() / _SECONDS:.0f}"
    )


def _beside_updates(X: np.ndarray, ids: np.ndarray) -> None:
    index = nearkin.Index(X, ids=ids)
    _latencies("nearkin", lambda query: index.query(query, K).indices, index.update, X, ids)
    # FAISS allows no search beside a change. Writing over a row is its quickest update.
    flat, lock, row_of = faiss.IndexFlatL2(X.shape[1]), threading.Lock(), np.argsort(ids)
    flat.add(X)
    stored = faiss.rev_swig_ptr(flat.get_xb(), X.size).reshape(X.shape)

    def ask(query: np.ndarray) -> np.ndarray:
        with lock:
            return ids[flat.search(query, K)[1]]

    def update(changed: np.ndarray, rows: np.ndarray) -> None:
        with lock:
            stored[row_of[changed]] = rows

    _latencies("FAISS flat", ask, update, X, ids)


def _changes() -> None:
    measuring.print_header("20,000 calls of one row each", "update", "remove")
    for rows in 50_000, 500_000, 5_000_000:
        X, ids = normal(rows, 16, np.float32), np.random.default_rng(0).permutation(rows)
        index, marks = nearkin.Index(X, ids=ids), [time.perf_counter()]
        for change in lambda each: index.update(each, X[:1]), index.remove:
            for each in range(20_000):
                change(each)
            marks.append(time.perf_counter())
        assert len(index) == rows - 20_000
        measuring.print_row(f"{rows:,} x 16", *(f"{time / 0.02:.0f} µs" for time in np.diff(marks)))


def main() -> None:
    X, rng = normal(ROWS, COLUMNS, np.float32), np.random.default_rng(0)
    _opening(X, rng.permutation(ROWS))
    print()
    measuring.print_header(
        "Rows", "Contender", "Queries", "Median", "99th percentile", "Updates a second"
    )
    for table in X, X[:20_000, :128].copy():
        _beside_updates(table, rng.permutation(len(table)))
    print()
    _changes()
