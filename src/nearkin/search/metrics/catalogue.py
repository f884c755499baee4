"""Every metric by name: its parameters, and the formula, estimate and embedding that serve it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search.metrics import embeddings, estimates, formulas, parameters
from nearkin.search.metrics.covariance import estimate_spread, whitening
from nearkin.search.metrics.embeddings import EPSILON, Embedding, Floats
from nearkin.search.metrics.gauge import Gauge
from nearkin.search.validation import check_directions, check_radians, storage_dtype

Rows = NDArray[Any]

# Above this p, powers of ordinary differences overflow, and the largest difference is close
# enough to the distance to serve as its estimate.
_HIGHEST_SUMMED_POWER = 32


@dataclass(frozen=True)
class Metric:
    """A metric fitted to the stored rows. `params` include whatever was estimated from them."""

    gauge: Gauge
    embedding: Embedding
    params: dict[str, Any] = field(default_factory=dict)
    check: Callable[[Rows, str], None] | None = None  # refuses rows outside the metric's domain
    concavity: float = 1.0  # p, where p < 1

    def embed_queries(self, queries: Floats) -> tuple[Floats, Floats]:
        """Return the queries' points, and the slack of each as `gauge` defines it."""
        points = self.embedding(queries)
        slack = self.embedding.slack(queries, points)
        if self.concavity < 1:  # the span is a sum of powers, and so is the error in it
            slack = points.shape[1] * slack**self.concavity
        slack += self.gauge.estimator.floor * max(1.0, self.gauge.unit)
        slack *= self.gauge.stretch
        return points, slack


def make_metric(name: str, p: float | None, params: Mapping[str, Any] | None, rows: Rows) -> Metric:
    """Look a metric up, check its parameters, and estimate from `rows` any that are missing."""
    spelling = name.lower() if isinstance(name, str) else None
    if spelling not in _SPELLINGS:
        close = get_close_matches(spelling or "", _SPELLINGS, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(_MAKERS)}."
        raise ValueError(f"Unknown metric {name!r}. {hint}")
    name = _SPELLINGS[spelling]
    maker, accepted, _ = _MAKERS[name]
    given = {key: value for key, value in dict(params or {}).items() if value is not None}
    if p is not None:
        given["p"] = parameters.agreed_power(p, given.get("p"))
    if name in _POWERS and given.get("p") == _POWERS[name]:
        del given["p"]  # it only repeats what the name says
    for key in given.keys() - set(accepted):
        takes = f"It takes {' and '.join(accepted)}." if accepted else "It takes none."
        hint = " For another power, use metric='minkowski'." if key == "p" else ""
        raise ValueError(f"The {name} metric has no parameter {key!r}. {takes}{hint}")
    return maker(rows, **given, **({"p": _POWERS[name]} if name in _POWERS else {}))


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


def _minkowski(rows: Rows, p: Any = 2.0, w: Any = None, *, squared: bool = False) -> Metric:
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


def _standardised(rows: Rows, V: Any = None) -> Metric:
    given = estimate_spread(rows, full=False) if V is None else V
    variances = parameters.per_column(given, rows.shape[1], "V (the variances)")
    weights = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
    weighted = _minkowski(rows, 2.0, weights)
    return Metric(weighted.gauge, weighted.embedding, {"V": variances})


def _mahalanobis(rows: Rows, V: Any = None, VI: Any = None) -> Metric:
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


def _cosine(rows: Rows) -> Metric:
    rounding = _rounding(rows)
    gauge = _gauge(formulas.Cosine(rows.shape[1]), estimates.Squares(rounding), rounding)
    return Metric(gauge, embeddings.Normalising(storage_dtype(rows)), check=check_directions)


def _hamming(rows: Rows) -> Metric:
    rounding = _rounding(rows)
    gauge = _gauge(formulas.Hamming(rows.shape[1]), estimates.Mismatches(rounding), rounding)
    return Metric(gauge, Embedding(storage_dtype(rows)))


def _haversine(rows: Rows) -> Metric:
    rounding = _rounding(rows)
    gauge = _gauge(formulas.Haversine(), estimates.Squares(rounding), rounding)
    # Points stay float64 whatever the rows are: float32 would blur the globe by half a metre.
    return Metric(gauge, embeddings.Sphere(np.dtype(np.float64)), check=check_radians)


_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf, "sqeuclidean": 2.0}

# name: (maker, its parameters, the other spellings that scikit-learn and SciPy accept)
_MAKERS: dict[str, tuple[Callable[..., Metric], tuple[str, ...], str]] = {
    "euclidean": (_minkowski, ("w",), "l2 euclid eu e"),
    "sqeuclidean": (partial(_minkowski, squared=True), ("w",), "sqeuclid sqe"),
    "manhattan": (_minkowski, ("w",), "l1 cityblock cblock cb c"),
    "chebyshev": (_minkowski, ("w",), "infinity chebychev cheby cheb ch"),
    "minkowski": (_minkowski, ("p", "w"), "p pnorm mi m"),
    "seuclidean": (_standardised, ("V",), "se s"),
    "mahalanobis": (_mahalanobis, ("V", "VI"), "mahal mah"),
    "cosine": (_cosine, (), "cos"),
    "hamming": (_hamming, (), "matching hamm ha h"),
    "haversine": (_haversine, (), ""),
}
_SPELLINGS = {
    spelling: name for name, entry in _MAKERS.items() for spelling in [name, *entry[2].split()]
}
