"""Build time, query time, peak memory and agreement with the oracle, for every contender."""

import os
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks import measuring
from benchmarks.datasets import CASES
from benchmarks.measuring import CHECKED, seconds

K = 10
_SLOW = 8.0  # a contender that would need more seconds is timed on part of the queries

Search = Callable[[np.ndarray], np.ndarray]


def nearkin(X: np.ndarray) -> Search:
    from nearkin import Index

    index = Index(X)
    return lambda Q: index.query(Q, K).indices


def pykdtree(X: np.ndarray) -> Search:
    from pykdtree.kdtree import KDTree

    tree = KDTree(X)
    return lambda Q: tree.query(Q, K)[1]


def pynanoflann(X: np.ndarray) -> Search:
    from pynanoflann import KDTree

    tree = KDTree(n_neighbors=K)
    tree.fit(X)
    return lambda Q: tree.kneighbors(Q, n_jobs=os.cpu_count())[1]


def scipy(X: np.ndarray) -> Search:
    from scipy.spatial import cKDTree

    tree = cKDTree(X, balanced_tree=False)
    return lambda Q: tree.query(Q, K, workers=-1)[1]


def scipy_on_one_thread(X: np.ndarray) -> Search:
    from scipy.spatial import cKDTree

    tree = cKDTree(X, balanced_tree=False)
    return lambda Q: tree.query(Q, K)[1]


def faiss(X: np.ndarray) -> Search:
    from faiss import IndexFlatL2

    index = IndexFlatL2(X.shape[1])
    index.add(X)
    return lambda Q: index.search(Q, K)[1]


def sklearn(X: np.ndarray) -> Search:
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=K, n_jobs=-1).fit(X)
    return lambda Q: model.kneighbors(Q)[1]


def sklearnex(X: np.ndarray) -> Search:
    from sklearnex.neighbors import NearestNeighbors

    algorithm = "kd_tree" if X.shape[1] < 16 else "brute"
    model = NearestNeighbors(n_neighbors=K, algorithm=algorithm).fit(X)
    return lambda Q: model.kneighbors(Q)[1]


CONTENDERS = (nearkin, pykdtree, pynanoflann, scipy, faiss, sklearn, sklearnex)


def _measure(build: Callable[[np.ndarray], Search], X: np.ndarray, Q: np.ndarray) -> dict[str, Any]:
    build(X[:20_000])(Q[:20])  # imports, and loading compiled code
    building, search = measuring.best_time(lambda: build(X))
    start = time.perf_counter()
    rows = search(Q[:CHECKED])
    querying = (time.perf_counter() - start) * len(Q) / CHECKED
    if querying > _SLOW:  # a small batch may be slower per query, so try one of about a second
        some = Q[: max(int(len(Q) / querying), CHECKED)]
        querying = measuring.best_time(lambda: search(some), 0)[0] * len(Q) / len(some)
    if not (partial := querying > _SLOW):
        querying, rows = measuring.best_time(lambda: search(Q))
    return {"build": building, "query": querying, "partial": partial, "rows": rows[:CHECKED]}


def _run(build: Callable[[np.ndarray], Search], X: np.ndarray, Q: np.ndarray) -> dict[str, Any]:
    result = _measure(build, X, Q)
    asked = Q[:CHECKED] if result["partial"] else Q
    return result | {"memory": measuring.peak_megabytes(lambda: build(X)(asked))[0]}


def _agreement(X: np.ndarray, Q: np.ndarray, rows: np.ndarray, expected: np.ndarray) -> float:
    """Return the share of answers that are as near as the oracle's, whichever way ties fell."""

    def true_distances(found: np.ndarray) -> np.ndarray:
        return np.linalg.norm(X[found].astype(np.float64) - Q[:CHECKED, None], axis=2)

    return np.isclose(true_distances(rows), true_distances(expected), rtol=1e-14, atol=0).mean()


def main() -> None:
    measuring.print_header("Data", "Contender", "Build", "Query", "Time ratio", "Peak MB", "Agree")
    for case, load in CASES.items():
        X, Q = load()
        expected, ours = measuring.oracle(X, Q[:CHECKED], K), None
        label = f"**{case}**, {len(X):,} x {X.shape[1]}, {len(Q):,} queries"
        for build in CONTENDERS:
            if not find_spec(build.__name__) or (build is pykdtree and X.shape[1] > 127):
                continue  # intelex is for x86 only, and pykdtree refuses wider data
            result = measuring.in_new_process(_run, build, X, Q)
            if ours is None:
                np.testing.assert_array_equal(result["rows"], expected)
                ours = result["build"] + result["query"]
            about = "~" * result["partial"]
            measuring.print_row(
                label,
                build.__name__,
                seconds(result["build"]),
                about + seconds(result["query"]),
                f"{about}{(result['build'] + result['query']) / ours:.1f}",
                f"{result['memory']:.0f}",
                f"{_agreement(X, Q, result['rows'], expected):.1%}",
            )
            label = ""
