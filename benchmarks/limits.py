"""One query at a time, two threads beside one, and the kernels beside the processor's limit."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.datasets import normal
from benchmarks.measuring import best_time, oracle, print_header, print_row, seconds
from nearkin import Index
from nearkin.search.collecting.batch import Found
from nearkin.search.engines.direct import DirectScan
from nearkin.search.engines.engine import Job
from nearkin.search.engines.scores import BYTES, DIFFERENCES, SHORTS, add_word
from nearkin.search.engines.screened import ScreenedScan
from nearkin.search.engines.words import HAS_BYTE_PRODUCTS, TILE_BYTES
from nearkin.search.request import Request
from nearkin.search.running import find_nearest, make_queries
from nearkin.search.runtime.compiling import kernel
from nearkin.search.runtime.memory import load, load_bytes, read, write

K, _ROUNDS, _STEPS = peers.K, 8, 1 << 22


def _best_of_turns(*jobs: Callable[[], Any]) -> np.ndarray:
    """Take turns, so that a slow spell of the machine falls on all alike."""
    return np.min([[best_time(job, 0.05)[0] for job in jobs] for _ in range(_ROUNDS)], axis=0)


def single_queries() -> None:
    print_header("One query", "Contender", "Time", "Time ratio")
    for X, rivals in [
        (normal(1_000_000, 3), (peers.scipy_on_one_thread, peers.pykdtree)),
        (normal(100_000, 128, np.float32), (peers.faiss,)),
    ]:
        Q = normal(2000 if X.shape[1] < 9 else 40, X.shape[1], X.dtype.type, seed=1)[:, None]
        builds = peers.nearkin, *rivals
        searches = [build(X) for build in builds]
        times = _best_of_turns(*(lambda s=each: list(map(s, Q)) for each in searches)) / len(Q)
        np.testing.assert_array_equal(searches[0](Q[0]), oracle(X, Q[0], K))
        for build, taken in zip(builds, times, strict=True):
            label = "{:,} x {}".format(*X.shape) * (build is peers.nearkin)
            name = build.__name__.partition("_")[0]
            print_row(label, name, f"{taken * 1e6:,.1f} µs", f"{taken / times[0]:.1f}")


def two_threads() -> None:
    """Two separate jobs at once show what the machine's shared memory and caches allow."""
    print_header("Job", "One thread", "Two", "Gain", "Gain of two separate jobs")
    pool = ThreadPoolExecutor(2)
    for rows, columns, queries in (10**6, 3, 300_000), (10**7, 3, 0), (200_000, 128, 2400):
        dtype = np.float64 if columns < 9 else np.float32
        X, Q = normal(rows, columns, dtype), normal(queries, columns, dtype, seed=1)
        indexes = {threads: Index(X, n_jobs=threads) for threads in (1, 2) if queries}
        jobs = {"Build": lambda threads: Index(X, n_jobs=threads)}
        jobs |= {f"{queries:,} queries": lambda t: indexes[t].query(Q, K)} if queries else {}
        for name, job in jobs.items():
            one, two, apart = _best_of_turns(
                lambda: job(1), lambda: job(2), lambda: list(pool.map(job, (1, 1)))
            )
            gains = f"{one / two:.2f}", f"{2 * one / apart:.2f}"
            print_row(f"{name}, {rows:,} x {columns}", seconds(one), seconds(two), *gains)


@kernel
def _only_scoring(scoring: Any, words: np.ndarray, steps: int) -> None:
    a = b = c = d = e = f = rows = load_bytes(words, 0, TILE_BYTES)
    for step in range(steps):
        at = step & 63
        a = add_word(scoring, a, rows, read(words, at))
        b = add_word(scoring, b, rows, read(words, at + 1))
        c = add_word(scoring, c, rows, read(words, at + 2))
        d = add_word(scoring, d, rows, read(words, at + 3))
        e = add_word(scoring, e, rows, read(words, at + 4))
        f = add_word(scoring, f, rows, read(words, at + 5))
    write(words, 0, a + b + c + d + e + f)


@kernel
def _only_squaring(values: np.ndarray, steps: int) -> None:
    total = rows = load(values, 0, 64)
    for step in range(steps):
        gaps = rows - read(values, step & 63)
        total += gaps * gaps
    write(values, 64, total)


def _compare(name: str, terms: float, search: Any, limit_terms: float, limit: Any) -> None:
    rates = np.array([terms, limit_terms]) / _best_of_turns(search, limit) / 1e9
    print_row(name, *(f"{rate:.3g}" for rate in rates), f"{rates[0] / rates[1]:.0%}")


def _engine(X: np.ndarray, metric: str, algorithm: str) -> Any:
    return Index(X, metric, algorithm)._holdings.segments[0].whole.engine


def kernels() -> None:
    """A limit is the kernel's arithmetic on registers alone, with no memory and no selection."""
    print_header("Kernel, on one core", "Search", "Limit", "Share")
    X, Q = normal(200_000, 128, np.float32), Request(normal(240, 128, np.float32, seed=1))
    screens = [("8-bit", BYTES, "l2")] * HAS_BYTE_PRODUCTS
    for name, coding, metric in [
        *screens,
        ("16-bit", SHORTS, "l2"),
        ("Manhattan", DIFFERENCES, "l1"),
    ]:
        built, words = _engine(X, metric, "brute"), np.ones(128, coding.word_type)
        scan = ScreenedScan(built.stored, built.metric, coding, 2)
        _compare(
            f"{name} screen, 200,000 x 128",
            X.size * Q.size,
            lambda: find_nearest(scan, Q, K, 1),
            _STEPS * 6 * TILE_BYTES / coding.code_type.itemsize,
            lambda: _only_scoring(coding.scoring, words, _STEPS),
        )
    floats = _STEPS * 64, lambda: _only_squaring(np.ones(128), _STEPS)
    built = _engine(X, "l2", "brute")
    direct = DirectScan(built.stored, built.metric, 2)
    _compare(
        "Direct scan, 200,000 x 128",
        X.size * Q.size,
        lambda: find_nearest(direct, Q, K, 1),
        *floats,
    )
    for columns in 3, 8:
        tree = _engine(normal(10**6, columns), "l2", "kd_tree")
        asked = Request(normal(300_000 // columns**2, columns, seed=1))
        queries = make_queries(tree.metric, asked, np.arange(asked.size))
        terms = columns * tree.search(Job(tree.metric.gauge, queries, Found.empty(asked.size, K)))
        _compare(
            f"kd-tree, 1,000,000 x {columns}",
            terms,
            lambda: find_nearest(tree, asked, K, 1),
            *floats,
        )


def main() -> None:
    for part in single_queries, two_threads, kernels:
        part()
        print()
