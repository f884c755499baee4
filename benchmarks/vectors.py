"""Inner products, bits, narrow rows and filters, beside FAISS, NumPy and SciPy."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import faiss
import numpy as np
from scipy import sparse

from benchmarks import datasets, measuring
from nearkin import Index

K = 10


class Case(NamedTuple):
    """Each job returns the distances that it found, in nearkin's terms."""

    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]


def _by_faiss(index: Any, X: np.ndarray, Q: np.ndarray) -> np.ndarray:
    index.add(X)
    return index.search(Q, K)[0]


def _lowest(distances: np.ndarray) -> np.ndarray:
    return np.sort(np.partition(distances, K - 1)[..., :K])


def _factors(rows: int, seed: int) -> np.ndarray:
    """Matrix factors: the spectrum falls, and popular items are longer."""
    lengths = np.exp(0.5 * datasets.normal(rows, 1, np.float32, seed + 1))
    return (
        datasets.normal(rows, 64, np.float32, seed) * lengths / np.float32(np.arange(1, 65)) ** 0.5
    )


def _unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _products() -> Iterator[Case]:
    unit = _unit(datasets.normal(52_000, 384, np.float32))
    for name, (X, Q) in {
        "words": datasets.split(datasets.words(), 8000),
        "factors, 200,000 x 64": (_factors(200_000, 0), _factors(5000, 2)),
        "unit rows, 50,000 x 384": (unit[2000:], unit[:2000]),
    }.items():
        yield Case(
            f"Inner product, {name}",
            lambda X=X, Q=Q: Index(X, "inner_product").query(Q, K).distances,
            {"FAISS": lambda X=X, Q=Q: -_by_faiss(faiss.IndexFlatIP(X.shape[1]), X, Q)},
        )


def _fingerprints(rows: int) -> np.ndarray:
    """Sets of about 50 of 2,048 bits, of which some are common, in families of ten."""
    rng = np.random.default_rng(0)
    frequencies = 1 / (np.arange(2048) + 8.0)
    bits = rng.choice(2048, (rows, 60), p=frequencies / frequencies.sum())
    bits[:, :35] = bits[rng.integers(0, rows // 10, rows), :35]
    table = np.zeros((rows, 2048), bool)
    np.put_along_axis(table, bits, True, axis=1)
    return np.packbits(table, axis=1)


def _tanimoto(X: np.ndarray, Q: np.ndarray) -> list[np.ndarray]:
    words = X.view(np.uint64)
    counts, found = np.bitwise_count(words).sum(axis=1), []
    for query in Q.view(np.uint64):
        both = np.bitwise_count(words & query).sum(axis=1)
        found.append(_lowest(1 - both / (counts + np.bitwise_count(query).sum() - both)))
    return found


def _bits() -> Iterator[Case]:
    sift, prints = datasets.sift(), _fingerprints(202_000)
    tables = {
        f"{bits:,} bits of SIFT": np.packbits(
            (sift - sift.mean(axis=0)) @ datasets.normal(128, bits, np.float32) > 0, axis=1
        )
        for bits in (64, 256, 2048)
    }
    for name, table in (tables | {"200,000 fingerprints": prints}).items():
        (X, Q), bits = datasets.split(table, 2000), 8 * table.shape[1]
        yield Case(
            f"Hamming, {name}",
            lambda X=X, Q=Q: Index(X, "hamming", packed=True).query(Q, K).distances,
            {"FAISS": lambda X=X, Q=Q, n=bits: _by_faiss(faiss.IndexBinaryFlat(n), X, Q) / n},
        )
    X, Q = datasets.split(prints, 2000)
    yield Case(
        "Tanimoto, 200,000 fingerprints, 100 queries",
        lambda: Index(X, "tanimoto", packed=True).query(Q[:100], K).distances,
        {"NumPy": lambda: _tanimoto(X, Q[:100])},
    )
    sets, asked = (sparse.csr_array(np.unpackbits(B, axis=1)) * 1.0 for B in (X[:50_000], Q[:500]))

    def by_scipy() -> np.ndarray:
        both = (asked @ sets.T).toarray()
        return _lowest(1 - both / (asked.sum(axis=1)[:, None] + sets.sum(axis=1) - both))

    yield Case(
        "Jaccard, 50,000 sparse rows",
        lambda: Index(sets, "jaccard").query(asked, K).distances,
        {"SciPy": by_scipy},
    )
    yield Case(
        "Inner product, 50,000 sparse rows",
        lambda: Index(sets, "inner_product").query(asked, K).distances,
        {"SciPy": lambda: _lowest(-(asked @ sets.T).toarray())},
    )


def _narrow_rows() -> Iterator[Case]:
    """FAISS is given float32, which it searches fastest."""
    X, Q = datasets.split(datasets.sift(), 8000)
    as_bytes = X.astype(np.uint8), Q.astype(np.uint8)
    yield Case(
        "Euclidean, SIFT as uint8",
        lambda: Index(as_bytes[0]).query(as_bytes[1], K).distances,
        {"FAISS": lambda: np.sqrt(_by_faiss(faiss.IndexFlatL2(128), X, Q))},
    )
    halves = datasets.split(datasets.words().astype(np.float16), 8000)
    units = list(map(_unit, halves))
    yield Case(
        "Cosine, words as float16",
        lambda: Index(halves[0], "cosine").query(halves[1], K).distances,
        {"FAISS": lambda: 1 - _by_faiss(faiss.IndexFlatIP(256), *units)},
    )


def _filters() -> Iterator[Case]:
    rng, X = np.random.default_rng(0), datasets.normal(200_000, 256, np.float32)
    ours, theirs = Index(X), faiss.IndexFlatL2(256)
    theirs.add(X)

    def selected(Q: np.ndarray, ids: np.ndarray) -> np.ndarray:
        selector = faiss.IDSelectorBatch(ids)
        return np.sqrt(theirs.search(Q, K, params=faiss.SearchParameters(sel=selector))[0])

    def on_subset(Q: np.ndarray, ids: np.ndarray) -> np.ndarray:
        if len(Q) == 1:
            return np.sqrt(_lowest(((X[ids] - Q) ** 2).sum(axis=1)))[None]
        return np.sqrt(faiss.knn(Q, X[ids], K)[0])

    for allowed, queries in (100, 1), (10_000, 1), (100_000, 1), (10_000, 500):
        calls = [
            (
                rng.standard_normal((queries, 256), np.float32),
                np.sort(rng.choice(len(X), allowed, False)),
            )
            for _ in range(30 if queries == 1 else 1)
        ]
        yield Case(
            f"{allowed:,} of 200,000 x 256 allowed, {len(calls)} x {queries} queries, built",
            lambda calls=calls: [ours.query(Q, K, allowed=ids).distances for Q, ids in calls],
            {
                "FAISS selector": lambda calls=calls: [selected(*call) for call in calls],
                "On the subset": lambda calls=calls: [on_subset(*call) for call in calls],
            },
        )


def main() -> None:
    measuring.print_header("Job", "nearkin", "Fastest peer", "Time ratio")
    for cases in _products, _bits, _narrow_rows, _filters:
        for name, ours, peers in cases():
            ours()  # which may compile
            (our_time, found), times = measuring.best_time(ours), {}
            for peer, job in peers.items():
                times[peer], expected = measuring.best_time(job)
                np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
            best = min(times, key=times.__getitem__)
            measuring.print_row(
                name, measuring.seconds(our_time), best, f"{times[best] / our_time:.1f}"
            )
