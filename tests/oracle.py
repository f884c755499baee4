"""The naive search that every kernel is tested against: all distances, then a stable sort.

Each distance is written out as `docs/search.md` states it, a column at a time, so the comparison
can be bit for bit.
"""

import math

import numpy as np
from numpy.testing import assert_array_equal

_pow = np.vectorize(float.__pow__, otypes=[float])


def _sum_in_order(terms):
    total = np.zeros(terms.shape[:-1])
    for column in range(terms.shape[-1]):
        total = total + terms[..., column]
    return total


def _cosine(X, Q):
    lengths = np.sqrt(_sum_in_order(X * X))[None, :]
    query_lengths = np.sqrt(_sum_in_order(Q * Q))[:, None]
    with np.errstate(invalid="ignore"):
        plain = 1 - _sum_in_order(X[None] * Q[:, None]) / (lengths * query_lengths)
        gaps = (X / lengths.T)[None] - (Q / query_lengths)[:, None]
    distances = np.where(plain < 2.0**-10, _sum_in_order(gaps * gaps) * 0.5, np.minimum(plain, 2))
    zero, query_zero = lengths == 0, query_lengths == 0
    return np.where(zero | query_zero, (zero != query_zero) * 1.0, distances)


def _haversine(X, Q):
    def one(x, q):
        north, east = math.sin((x[0] - q[0]) * 0.5), math.sin((x[1] - q[1]) * 0.5)
        total = north * north + math.cos(x[0]) * math.cos(q[0]) * east * east
        return math.asin(math.sqrt(min(max(total, 0), 1))) * 2

    return np.array([[one(x, q) for x in X.tolist()] for q in Q.tolist()]).reshape(len(Q), len(X))


def all_distances(X, Q, metric="euclidean", p=2.0, w=None, V=None, VI=None):
    X, Q = np.asarray(X, float), np.asarray(Q, float)
    gaps = X[None] - Q[:, None]
    w = np.ones(X.shape[1]) if w is None else np.asarray(w, float)
    match metric:
        case "euclidean":
            return np.sqrt(_sum_in_order(gaps * w * gaps))
        case "sqeuclidean":
            return _sum_in_order(gaps * w * gaps)
        case "seuclidean":
            return np.sqrt(_sum_in_order(gaps * (1 / np.asarray(V)) * gaps))
        case "manhattan":
            return _sum_in_order(np.abs(gaps) * w)
        case "chebyshev":
            return (np.abs(gaps) * (w > 0)).max(axis=-1)
        case "minkowski":
            return _pow(_sum_in_order(_pow(np.abs(gaps), float(p)) * w), 1 / p)
        case "hamming":
            return (gaps != 0).sum(axis=-1) / X.shape[1]
        case "inner_product":
            return 0 - _sum_in_order(X[None] * Q[:, None])
        case "jaccard" | "dice":
            unlike = ((X[None] != 0) != (Q[:, None] != 0)).sum(axis=-1)
            both = ((X[None] != 0) & (Q[:, None] != 0)).sum(axis=-1)
            return unlike / np.maximum(unlike + (1 if metric == "jaccard" else 2) * both, 1)
        case "mahalanobis":
            return np.sqrt(np.einsum("qxi,ij,qxj->qx", gaps, VI, gaps))
        case "cosine":
            return _cosine(X, Q)
        case "haversine":
            return _haversine(X, Q)
    raise ValueError(metric)


def ranked(X, Q, metric="euclidean", **params):
    """Return every row for each query, by (distance, row). `Q=None` leaves each row out."""
    distances = all_distances(X, X if Q is None else Q, metric, **params)
    order = np.argsort(distances, axis=1, kind="stable")
    if Q is None:
        order = order[order != np.arange(len(order))[:, None]].reshape(len(order), -1)
    return np.take_along_axis(distances, order, 1), order


def assert_nearest(found, expected):
    """Check a k-nearest answer against the start of `ranked`."""
    k = found[1].shape[1]
    assert_array_equal(found[1], expected[1][:, :k])
    assert_array_equal(found[0], expected[0][:, :k])


def assert_within(found, expected, radii):
    """Check a radius answer against `ranked`."""
    assert len(found[0]) == len(found[1]) == len(expected[0])
    for query, radius in enumerate(np.broadcast_to(radii, len(found[0]))):
        inside = expected[0][query] <= radius
        assert_array_equal(found[1][query], expected[1][query][inside])
        assert_array_equal(found[0][query], expected[0][query][inside])
