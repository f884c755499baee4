"""For each metric: the formula, the estimate and the embedding that serve it, and their errors."""

import math
from typing import Any

import numpy as np

from nearkin.search.metrics import embeddings, estimates, formulas, parameters, sparse, unbounded
from nearkin.search.metrics.covariance import estimate_spread, whitening
from nearkin.search.metrics.embeddings import EPSILON, Embedding, Floats
from nearkin.search.metrics.gauge import Gauge
from nearkin.search.metrics.metric import Metric
from nearkin.search.validation import Rows, check_directions, check_radians, storage_dtype

# Above this p, powers of ordinary differences overflow, and the largest difference is close
# enough to the distance to serve as its estimate.
_HIGHEST_SUMMED_POWER = 32


def _rounding(rows: Rows) -> float:
    """Bound the relative error of a float64 sum over the columns, with room for its terms'."""
    return (rows.shape[1] + 1024) * EPSILON


def _gauge(formula: Any, estimator: Any, error: float, unit: float = 1.0) -> Gauge:
    return Gauge(formula, estimator, (1 + 2 * estimator.error) * (1 + 2 * error), unit)


def _centre(rows: Rows) -> Floats:
    """Return a point amid the rows, which one wild row cannot move."""
    return np.median(rows[:: max(1, len(rows) // 64)].astype(np.float64), axis=0)


def _shrinking(growth: float) -> float:
    """Return a power of two that keeps points, magnified by `growth`, within the rows' range."""
    return 2.0 ** -(math.frexp(growth)[1] + 1)


def minkowski(rows: Rows, p: Any = 2.0, w: Any = None, *, squared: bool = False) -> Metric:
    columns, rounding = rows.shape[1], _rounding(rows)
    p = parameters.power(p, columns)
    weights = np.ones(columns) if w is None else parameters.weights(w, columns, p)
    params = {"p": p} if w is None else {"p": p, "w": weights}
    formula: Any = formulas.Minkowski(weights, p)
    estimator: Any
    error = rounding
    if p == 1:
        formula, estimator = formulas.Manhattan(weights), estimates.Absolutes(rounding)
    elif p == 2:
        formula = (formulas.SquaredEuclidean if squared else formulas.Euclidean)(weights)
        estimator = estimates.Squares(rounding)
    elif p == math.inf:
        formula, estimator = formulas.Chebyshev(weights), estimates.Largest(rounding)
    elif p > _HIGHEST_SUMMED_POWER:
        estimator = estimates.Largest(rounding)
        error += (columns ** (1 / p) - 1) / 2
    else:
        estimator = estimates.powers(p, columns)

    embedding, unit, concavity = Embedding(storage_dtype(rows)), 1.0, min(p, 1.0)
    if w is not None:
        scales = weights ** (1 / p) * (weights > 0)
        unit = _shrinking(scales.max())
        embedding = embeddings.Scaling(storage_dtype(rows), _centre(rows), scales * unit)
        error += embedding.relative_error**concavity
    gauge = _gauge(formula, estimator, error, unit**concavity)
    return Metric(gauge, embedding, params, concavity=concavity)


def standardised(rows: Rows, V: Any = None) -> Metric:
    given = estimate_spread(rows, full=False) if V is None else V
    variances = parameters.per_column(given, rows.shape[1], "V (the variances)")
    weights = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
    weighted = minkowski(rows, 2.0, weights)
    return Metric(weighted.gauge, weighted.embedding, {"V": variances})


def mahalanobis(rows: Rows, V: Any = None, VI: Any = None) -> Metric:
    if V is not None and VI is not None:
        raise ValueError(
            "Give the Mahalanobis metric V (a covariance) or VI (its inverse), not both."
        )
    key, given = ("V", V) if VI is None else ("VI", VI)
    given = estimate_spread(rows, full=True) if given is None else given
    matrix = parameters.square_matrix(given, rows.shape[1], key)
    directions = whitening(matrix, key, inverted=key == "VI")
    centre, unit = _centre(rows), _shrinking(np.abs(directions).sum(axis=1).max())
    extent = np.maximum(rows.max(axis=0) - centre, centre - rows.min(axis=0))
    embedding = embeddings.Whitening(storage_dtype(rows), centre, directions * unit, extent)
    estimator = estimates.Squares(_rounding(rows))
    error = estimator.error + embedding.relative_error
    gauge = _gauge(formulas.Mahalanobis(directions), estimator, error, unit)
    return Metric(gauge, embedding, {key: matrix})


def cosine(rows: Rows, *, centred: bool = False) -> Metric:
    rounding, formula = _rounding(rows), formulas.Correlation if centred else formulas.Cosine
    gauge = _gauge(formula(rows.shape[1]), estimates.Squares(rounding), rounding)
    return Metric(
        gauge, embeddings.Normalising(storage_dtype(rows), centred), check=check_directions
    )


def hamming(rows: Rows) -> Metric:
    rounding = _rounding(rows)
    gauge = _gauge(formulas.Hamming(rows.shape[1]), estimates.Mismatches(rounding), rounding)
    return Metric(gauge, Embedding(storage_dtype(rows)))


def haversine(rows: Rows) -> Metric:
    rounding = _rounding(rows)
    gauge = _gauge(formulas.Haversine(), estimates.Squares(rounding), rounding)
    # Points stay float64 whatever the rows are: float32 would blur the globe by half a metre.
    return Metric(gauge, embeddings.Sphere(np.dtype(np.float64)), check=check_radians)


def _exact(formula: Any, triangular: bool, rows: Rows) -> Metric:
    gauge = _gauge(formula, estimates.Exact(formula, _rounding(rows)), 0.0)
    return Metric(gauge, Embedding(storage_dtype(rows)), trees=("ball_tree",) * triangular)


def by_columns(kind: Any, triangular: bool, rows: Rows) -> Metric:
    return _exact(kind(rows.shape[1]), triangular, rows)


def boolean(kind: int, rows: Rows) -> Metric:
    return _exact(unbounded.Boolean(kind), kind not in (unbounded.DICE, unbounded.YULE), rows)


def sparse_metric(rows: Any, name: str, p: Any = 2.0, **others: Any) -> Metric:
    rounding = (int(np.diff(rows.indptr).max()) + 1024) * EPSILON
    embedding, squares = Embedding(storage_dtype(rows)), estimates.Squares(rounding)
    if name == "cosine":
        gauge = _gauge(sparse.SparseCosine(), squares, rounding)
        normalising = sparse.SparseNormalising(embedding.dtype)
        return sparse.SparseMetric(gauge, normalising, check=check_directions)
    if (
        others
        or p not in (1, 2)
        or name not in ("minkowski", "euclidean", "sqeuclidean", "manhattan")
    ):
        raise ValueError(
            "Sparse rows can be searched by the euclidean, sqeuclidean, manhattan or cosine "
            f"metric, without weights; this is {name}. Make the rows dense for the others."
        )
    if p == 1:
        gauge = _gauge(sparse.SparseManhattan(), estimates.Absolutes(rounding), rounding)
    else:
        gauge = _gauge(sparse.SparseEuclidean(name == "sqeuclidean"), squares, rounding)
    return sparse.SparseMetric(gauge, embedding, {"p": p})
