"""One query at a time, two threads beside one, and the kernels beside the processor's limit."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.datasets import normal
from benchmarks.measuring import best_time, oracle, print_header, print_row, seconds
from nearkin import Index
from nearkin.kernels.quantizer import add_word
from nearkin.kernels.registry import dot_product_kernel, kernel, processor
from nearkin.kernels.simd import (
    add_byte_products,
    byte_lanes,
    load,
    load_as,
    load_tile,
    multiply_add,
    read,
    reinterpret,
    store,
)
from nearkin.search import Neighbors
from nearkin.search.cpu.backend import CpuBackend
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.cpu.flat import FlatEngine
from nearkin.search.cpu.planner import Plan
from nearkin.search.cpu.quantized import QuantizedEngine
from nearkin.search.index import state_of
from nearkin.search.query import Query

K, _STEPS = peers.K, 1 << 22


def best_of_turns(*jobs: Callable[[], Any], rounds: int = 8) -> np.ndarray:
    """Take turns, so that a slow spell of the machine falls on all alike."""
    return np.min([[best_time(job, 0.05)[0] for job in jobs] for _ in range(rounds)], axis=0)


def single_queries() -> None:
    print_header("One query", "Contender", "Time", "Time ratio")
    for X, rivals in [
        (normal(1_000_000, 3), (peers.scipy_on_one_thread, peers.pykdtree)),
        (normal(100_000, 128, np.float32), (peers.faiss,)),
        (normal(1_000_000, 128, np.float32), (peers.faiss,)),
    ]:
        Q = normal(
            2000 if X.shape[1] < 9 else 4_000_000 // len(X), X.shape[1], X.dtype.type, seed=1
        )[:, None]
        builds = peers.nearkin, *rivals
        searches = [build(X) for build in builds]
        times = best_of_turns(*(lambda s=each: list(map(s, Q)) for each in searches)) / len(Q)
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
            one, two, apart = best_of_turns(
                lambda: job(1), lambda: job(2), lambda: list(pool.map(job, (1, 1)))
            )
            gains = f"{one / two:.2f}", f"{2 * one / apart:.2f}"
            print_row(f"{name}, {rows:,} x {columns}", seconds(one), seconds(two), *gains)


@dot_product_kernel
def _only_scoring(scoring: Any, words: np.ndarray, steps: int) -> None:
    a = b = c = d = e = f = rows = load_tile(words, 0)
    for step in range(steps):
        at = step & 63
        a = add_word(scoring, a, rows, read(words, at))
        b = add_word(scoring, b, rows, read(words, at + 1))
        c = add_word(scoring, c, rows, read(words, at + 2))
        d = add_word(scoring, d, rows, read(words, at + 3))
        e = add_word(scoring, e, rows, read(words, at + 4))
        f = add_word(scoring, f, rows, read(words, at + 5))
    store(words, 0, a + b + c + d + e + f)


@dot_product_kernel
def _only_bytes(words: np.ndarray, steps: int) -> None:
    a = b = c = d = e = f = byte_lanes(0)
    rows = load_as(words, 0, a)
    for step in range(steps):
        at = step & 63
        a = add_byte_products(a, rows, byte_lanes(read(words, at)))
        b = add_byte_products(b, rows, byte_lanes(read(words, at + 1)))
        c = add_byte_products(c, rows, byte_lanes(read(words, at + 2)))
        d = add_byte_products(d, rows, byte_lanes(read(words, at + 3)))
        e = add_byte_products(e, rows, byte_lanes(read(words, at + 4)))
        f = add_byte_products(f, rows, byte_lanes(read(words, at + 5)))
    store(words, 0, reinterpret(a + b + c + d + e + f, np.int32))


@kernel
def _only_squaring(values: np.ndarray, steps: int) -> None:
    total = rows = load(values, 0, 32)
    for step in range(steps):
        gaps = rows - read(values, step & 31)
        total = multiply_add(gaps, gaps, total)
    store(values, 64, total)


def _compare(name: str, terms: float, search: Any, limit_terms: float, limit: Any) -> None:
    rates = np.array([terms, limit_terms]) / best_of_turns(search, limit) / 1e9
    print_row(name, *(f"{rate:.3g}" for rate in rates), f"{rates[0] / rates[1]:.0%}")


def engine_of(index: Index) -> Engine:
    return state_of(index).segments[0].backend.engine


def search_with(engine: Engine, Q: np.ndarray, threads: int = 1) -> Neighbors:
    """Search with this engine, whatever the planner would choose."""
    return CpuBackend(Plan(engine), engine.storage.row_count).search(Query(Q, K, threads))


def kernels() -> None:
    """A limit is the kernel's arithmetic on registers alone, with no memory and no selection."""
    print_header("Kernel, on one core", "Search", "Limit", "Share")
    X, Q = normal(200_000, 128, np.float32), normal(240, 128, np.float32, seed=1)
    cascade = engine_of(Index(X, "l2", "brute"))
    _compare(
        "Cascade, 200,000 x 128",
        X.size * len(Q),
        lambda: search_with(cascade, Q),
        _STEPS * 6 * processor().byte_panel_rows * processor().lane_bytes,
        lambda: _only_bytes(np.ones(128, np.int32), _STEPS),
    )
    for name, metric in ("16-bit", "l2"), ("Manhattan", "l1"):
        built = engine_of(Index(X, metric, "brute"))
        scan = QuantizedEngine.build(built.storage, built.metric, 2)
        scoring, code_type, word_type = scan.format
        words = np.ones(128, word_type)
        _compare(
            f"{name} quantized scan, 200,000 x 128",
            X.size * len(Q),
            lambda: search_with(scan, Q),
            _STEPS * 6 * processor().tile_bytes / code_type.itemsize,
            lambda: _only_scoring(scoring, words, _STEPS),
        )
    floats = _STEPS * 32, lambda: _only_squaring(np.ones(128), _STEPS)
    built = engine_of(Index(X, "l2", "brute"))
    flat = FlatEngine.build(built.storage, built.metric, 2)
    _compare("Flat scan, 200,000 x 128", X.size * len(Q), lambda: search_with(flat, Q), *floats)
    for columns in 3, 8:
        tree = engine_of(Index(normal(10**6, columns), "l2", "kd_tree"))
        asked = normal(300_000 // columns**2, columns, seed=1)
        walks = (Task.alone(Query(each, K)) for each in np.array_split(asked, len(asked) // 100))
        terms = columns * sum(map(tree.search, walks))  # as each query would alone
        name = f"kd-tree, 1,000,000 x {columns}"
        _compare(name, terms, lambda: search_with(tree, asked), *floats)


def main() -> None:
    for part in single_queries, two_threads, kernels:
        part()
        print()
