"""`auto` against each engine, and the inputs that make searches slow."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import measuring
from benchmarks.datasets import CASES, normal, split
from benchmarks.limits import engine_of, search_with
from benchmarks.measuring import seconds
from nearkin import Index
from nearkin.search.cpu.flat import FlatEngine
from nearkin.threads import thread_count

_HOPELESS = 6  # an engine this many times slower on a few queries is not timed on all


def _cases() -> Iterator[tuple[str, np.ndarray, np.ndarray, int, str]]:
    for name, load in CASES.items():
        yield name, *load(), 10, "euclidean"
    yield "SIFT, Manhattan", *CASES["SIFT"](), 10, "cityblock"
    yield "flights, Chebyshev", *CASES["flights"](), 10, "chebyshev"
    yield "normal 200,000 x 8", *split(normal(220_000, 8), 20_000), 10, "euclidean"
    yield "normal 200,000 x 3, k = 1,000", *split(normal(205_000, 3), 5_000), 1000, "euclidean"
    yield "normal 50,000 x 64, k = 1,000", *split(normal(52_000, 64), 2_000), 1000, "euclidean"
    yield "normal 20,000 x 8, k = n", *split(normal(20_500, 8), 500), 20_000, "euclidean"
    yield (
        "1M x 3, 64 distinct rows",
        *split(np.floor(normal(1_100_000, 3)) % 4, 100_000),
        10,
        "euclidean",
    )


def _time(X: np.ndarray, Q: np.ndarray, k: int, metric: str, algorithm: str) -> tuple[float, Any]:
    Index(X, metric, algorithm).query(Q[:10], k)
    return measuring.best_time(lambda: Index(X, metric, algorithm).query(Q, k).indices)


def _compare_engines() -> None:
    measuring.print_header("Data", "auto", "kd_tree", "ball_tree", "brute", "auto / best")
    for name, X, Q, k, metric in _cases():
        expected = measuring.oracle(X, Q[:20], k, metric)
        times, cells = {}, []
        for algorithm in ("auto", "kd_tree", "ball_tree", "brute"):
            index, some = Index(X, metric, algorithm), Q[: max(len(Q) // 100, 50)]
            index.query(some[:2], k)
            guess = measuring.best_time(lambda: index.query(some, k), 0)[0] * len(Q) / len(some)
            if times and guess > _HOPELESS * max(times["auto"], 0.3):
                cells.append(f"~{seconds(guess)}")
                continue
            times[algorithm], rows = _time(X, Q, k, metric, algorithm)
            np.testing.assert_array_equal(rows[:20], expected)
            cells.append(seconds(times[algorithm]))
        measuring.print_row(name, *cells, f"{times.pop('auto') / min(times.values()):.2f}")


def _defeat_the_codes() -> None:
    X, Q = split(normal(102_000, 40), 2_000)
    centres = normal(3, 40, seed=1)
    cases = {
        "plain": (X, Q),
        "one outlier": (np.r_[X[1:], np.full((1, 40), 1e12)], Q),
        "near-duplicates": (centres[np.arange(len(X)) % 3] + 1e-8 * X, centres[0] + 1e-8 * Q),
        "far queries": (X, 1e6 * Q),
    }
    threads = thread_count(None)
    measuring.print_header("100,000 x 40, 2,000 queries", "brute", "flat scan", "ratio")
    for name, (rows, queries) in cases.items():
        index = Index(rows, algorithm="brute")
        engine = engine_of(index)
        flat = FlatEngine.build(engine.storage, engine.metric, threads)
        ours, found = measuring.best_time(lambda: index.query(queries, 10))
        plain, same = measuring.best_time(lambda: search_with(flat, queries, threads))
        np.testing.assert_array_equal(found.indices[:20], measuring.oracle(rows, queries[:20], 10))
        np.testing.assert_array_equal(found.indices, same.indices)
        measuring.print_row(name, seconds(ours), seconds(plain), f"{ours / plain:.2f}")


def _interrupt() -> None:
    X = normal(1_000_000, 64, np.float32)
    measuring.print_header("Ctrl-C on 1M x 64", "until KeyboardInterrupt", "until idle")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for algorithm in ("kd_tree", "ball_tree", "brute"):
        index = Index(X, algorithm=algorithm)
        index.query(X[:2], 10)
        sent = time.perf_counter() + 1
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            index.query(X, 10)
        except KeyboardInterrupt:
            raised, busy = time.perf_counter() - sent, True
            while busy:
                used = time.process_time()
                time.sleep(0.02)
                busy = time.process_time() - used > 0.005
            measuring.print_row(algorithm, seconds(raised), seconds(time.perf_counter() - sent))


def main() -> None:
    for part in (_compare_engines, _defeat_the_codes, _interrupt):
        part()
        print()
