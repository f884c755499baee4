"""One cell of the sweep: some data and a kind of query, timed for nearkin and its fastest peer."""

import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measuring import best_time, oracle

KINDS = ("normal", "clustered", "sorted", "duplicates", "heavy tails")
_PATIENCE = 0.5  # seconds of queries; a peer's time for the rest is scaled up
_FIRST_ASKED = {"tree": 16, "scan": 1024}  # a scan needs a large batch to reach its speed
_CHECKED = 4

Search = Callable[[np.ndarray], Any]


class Cell(NamedTuple):
    rows: int = 100_000
    columns: int = 3
    k: int = 10  # for a radius, the usual number of rows within it
    queries: int = 10_000
    dtype: str = "float32"
    kind: str = "normal"
    ask: str = "nearest"  # or "self", or "radius"
    building: bool = True  # whether the build is timed too


def draw(cell: Cell) -> tuple[np.ndarray, np.ndarray]:
    rng, count = np.random.default_rng(0), cell.rows + cell.queries
    table = rng.standard_normal((count, cell.columns), cell.dtype)
    if cell.kind == "clustered":
        sizes = 10 ** rng.uniform(-2.5, -0.5, (100, 1))
        own = rng.integers(0, 100, count)
        table = (table[:100][own] + table * sizes[own]).astype(cell.dtype)
    elif cell.kind == "duplicates":
        table = table[rng.integers(0, cell.rows // 100, count)]
    elif cell.kind == "heavy tails":
        table = rng.standard_t(1.5, table.shape).astype(cell.dtype)
    X, Q = table[: cell.rows], table[cell.rows :]
    if cell.kind == "sorted":
        X, Q = (each[each[:, 0].argsort()] for each in (X, Q))
    return X, X if cell.ask == "self" else Q


def _nearkin(X: np.ndarray, k: int, radius: float | None) -> Search:
    from nearkin import Index

    index = Index(X)
    if radius is not None:
        return lambda Q: index.query_radius(Q, radius)
    return lambda Q: index.query(None, k - 1) if Q is X else index.query(Q, k)


def _pykdtree(X: np.ndarray, k: int, radius: float | None) -> Search:
    from pykdtree.kdtree import KDTree

    tree = KDTree(X)
    return lambda Q: tree.query(Q, k)


def _scipy(X: np.ndarray, k: int, radius: float | None) -> Search:
    from scipy.spatial import cKDTree

    tree = cKDTree(X, balanced_tree=False)

    def search(Q: np.ndarray) -> Any:
        workers = -1 if len(Q) > 100 else 1  # starting threads takes longer than a few queries
        if radius is None:
            return tree.query(Q, k, workers=workers)
        return tree.query_ball_point(Q, radius, workers=workers)

    return search


def _faiss(X: np.ndarray, k: int, radius: float | None) -> Search:
    from faiss import IndexFlatL2

    index = IndexFlatL2(X.shape[1])
    index.add(X)
    return lambda Q: index.search(Q, k) if radius is None else index.range_search(Q, radius**2)


def _scikit(library: str, algorithm: str) -> Callable[..., Search]:
    def build(X: np.ndarray, k: int, radius: float | None) -> Search:
        kind = __import__(f"{library}.neighbors", fromlist=[""]).NearestNeighbors
        model = kind(n_neighbors=k, algorithm=algorithm, n_jobs=-1).fit(X)
        return model.kneighbors if radius is None else lambda Q: model.radius_neighbors(Q, radius)

    return build


def _peers(cell: Cell) -> list[tuple[str, str, Callable[..., Search]]]:
    """List the peers that could be the fastest here, the likeliest first."""
    intel = "sklearnex" if find_spec("sklearnex") and cell.ask != "radius" else "sklearn"
    trees = [("pykdtree", "tree", _pykdtree)] * (cell.ask != "radius" and cell.columns < 128)
    trees += [("scipy", "tree", _scipy), (intel, "tree", _scikit(intel, "kd_tree"))]
    scans = [(intel, "scan", _scikit(intel, "brute")), ("faiss", "scan", _faiss)]
    if cell.columns > 12:
        return scans + trees * (cell.kind != "normal" or cell.rows <= 1000)
    return trees + scans * (cell.columns > 4 or cell.rows <= 10_000)


def _peer_time(cell: Cell, family: str, build: Any, Q: np.ndarray, best: float) -> float:
    building, search = best_time(build, 0.1)
    building *= cell.building
    asked = min(_FIRST_ASKED[family], len(Q))
    while building < best:
        some = Q if asked == len(Q) else np.ascontiguousarray(Q[:: len(Q) // asked][:asked])
        taken = best_time(lambda: search(some), 0.05)[0]
        total = building + taken * len(Q) / asked
        if asked == len(Q) or taken > _PATIENCE / 2 or (taken > 0.02 and total > 3 * best):
            return total
        asked = min(len(Q), max(2 * asked, int(asked * min(_PATIENCE / taken, 32))))
    return np.inf


def _check(cell: Cell, X: np.ndarray, Q: np.ndarray, found: Any, radius: float | None) -> None:
    lines = np.linspace(0, len(Q) - 1, _CHECKED if X.size < 2e7 else 1).astype(int)
    for line, rows in zip(lines, found.indices[lines], strict=True):
        expected = oracle(X, Q[[line]], min(len(rows) + 1, len(X)))[0]
        expected = expected[expected != line] if cell.ask == "self" else expected
        np.testing.assert_array_equal(rows, expected[: len(rows)])
        if radius is not None and len(rows) < len(X):
            assert np.linalg.norm(X[expected[-1]].astype(float) - Q[line]) > radius * (1 - 1e-12)


def measure(cell: Cell, *, peers: bool = True) -> tuple[float, float, str]:
    """Return nearkin's seconds, and the fastest peer's seconds and name."""
    (X, Q), k, radius = draw(cell), min(cell.k + (cell.ask == "self"), cell.rows), None
    if cell.ask == "radius":
        radius = float(np.median(_nearkin(X, k, None)(Q[:100]).distances[:, -1]))
    built = None if cell.building else _nearkin(X, k, radius)
    time.sleep(0.05)  # a peer's idle threads spin for a while

    def job() -> Any:
        return (built or _nearkin(X, k, radius))(Q)

    ours, found = best_time(job, 0.3)
    if ours > 0.3:  # its one run may have included compiling
        ours = min(ours, best_time(job, 0)[0])
    _check(cell, X, Q, found, radius)
    built = found = None
    best = np.inf, ""
    for name, family, build in _peers(cell) if peers else ():
        taken = _peer_time(cell, family, lambda: build(X, k, radius), Q, best[0])
        best = min(best, (taken, name))
    return ours, *best
