"""Fit each metric to the rows: its formula, reduced distance and transform, and their errors.

A float64 sum of `n` terms of one sign has a relative error under `n * EPSILON` (Higham, "Accuracy
and Stability of Numerical Algorithms", 2002, chapter 4). With `e` that error in the reduced
distance, and `f` the error in the formula and the transform, `error_bounds` holds for::

    factor = (1 + 2 e) * (1 + 2 f)

Each error is doubled because the bounds go both ways, and `1 / (1 - e) <= 1 + 2 e`.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.arrays import Array, Floats, Matrix, column_medians, is_sparse
from nearkin.kernels import distances, reduced_distances, sparse_distances
from nearkin.kernels.error_bounds import SMALLEST_DISTANCE, ErrorBounds
from nearkin.kernels.reduced_distances import Reduced, SumOfAbsolutes, SumOfSquares
from nearkin.search.metrics import parameters, transforms
from nearkin.search.metrics.covariance import estimate_covariance, whitening
from nearkin.search.metrics.metric import Metric, MetricSpec
from nearkin.search.metrics.transforms import EPSILON, Transform
from nearkin.search.validation import float_dtype

# Above this p, powers of ordinary differences overflow, and the largest difference is close
# enough to the distance to serve as its reduced distance.
_HIGHEST_SUMMED_POWER = 32
_TERM_ULPS = 1024  # far more than the rounding within any one term, and in the final root
_SMALLEST_PRODUCT = 1e-300  # covers every term that underflows
_CENTRE_SAMPLE = 64  # rows; any point amid the data will do


def _sum_error(terms: int) -> float:
    return (terms + _TERM_ULPS) * EPSILON


def _bounds(
    reduced: Reduced, e: float, f: float, scale: float = 1.0, power: float = 1.0
) -> ErrorBounds:
    return ErrorBounds(reduced, (1 + 2 * e) * (1 + 2 * f), e, scale, power)


def _chord_bounds(error: float) -> ErrorBounds:
    """Points of length 1 at a cosine distance `d` are `sqrt(2 d)` apart."""
    return _bounds(SumOfSquares(), error, error, math.sqrt(2), 0.5)


def _power(spec: MetricSpec, p: float) -> float:
    """Return the power of a Minkowski metric's distance that is the distance between points."""
    return 0.5 if spec.name == "sqeuclidean" else min(p, 1.0)


def _centre(rows: Array) -> Floats:
    """Return a point amid the rows, which one outlier cannot move."""
    return column_medians(rows[:: max(1, len(rows) // _CENTRE_SAMPLE)])


def _shrinking(growth: float) -> float:
    """Return a power of two that keeps points, magnified by `growth`, within the rows' range."""
    _, exponent = math.frexp(growth)
    return 2.0 ** -(exponent + 1)


def minkowski(spec: MetricSpec, rows: Array, p: float, w: Any = None) -> Metric:
    columns = rows.shape[1]
    error = reduced_error = _sum_error(columns)
    underflow = SMALLEST_DISTANCE
    concavity = min(p, 1.0)
    weights = np.ones(columns) if w is None else parameters.check_weights(w, columns, p)
    formula: distances.Formula = distances.Minkowski(weights, p)
    reduced: Reduced = reduced_distances.LargestAbsolute()
    if p == 1:
        formula, reduced = distances.Manhattan(weights), SumOfAbsolutes()
    elif p == 2:
        kind = distances.SquaredEuclidean if spec.name == "sqeuclidean" else distances.Euclidean
        formula, reduced = kind(weights), SumOfSquares()
    elif p == math.inf:
        formula = distances.Chebyshev(weights)
    elif p > _HIGHEST_SUMMED_POWER:  # largest <= distance <= largest * columns ** (1 / p)
        error += (columns ** (1 / p) - 1) / 2
    else:
        # A term's logarithm is off by at most `p * 0.0011 + 0.00023`, so a distance by under 0.1%.
        # A term that is too small for float64 counts as 2**-1022, and a difference as 2**-1023.
        reduced, reduced_error = reduced_distances.SumOfPowers(p, max(p, 1.0)), 0.002
        underflow = max(underflow, (columns * 2.0 ** (-1000 * concavity)) ** (1 / reduced.root))

    transform, params, shrink = Transform(float_dtype(rows)), dict[str, Any](p=p), 1.0
    if w is not None:
        scales = np.where(weights > 0, weights ** (1 / p), 0.0)
        shrink = _shrinking(scales.max())
        transform = transforms.Scaling(transform.dtype, _centre(rows), scales * shrink)
        error += transform.relative_error**concavity
        params["w"] = weights
    bounds = _bounds(reduced, reduced_error, error, shrink**concavity, _power(spec, p))
    return Metric(spec, formula, bounds._replace(underflow=underflow), transform, params, concavity)


def standardized(spec: MetricSpec, rows: Array, V: Any = None) -> Metric:
    given = estimate_covariance(rows, full=False) if V is None else V
    variances = parameters.check_per_column(given, rows.shape[1], "V (the variances)")
    weights = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
    return replace(minkowski(spec, rows, 2.0, weights), params={"V": variances})


def mahalanobis(spec: MetricSpec, rows: Array, V: Any = None, VI: Any = None) -> Metric:
    if V is not None and VI is not None:
        raise ValueError(
            "Give the Mahalanobis metric V (a covariance) or VI (its inverse), not both."
        )
    key, given = ("V", V) if VI is None else ("VI", VI)
    given = estimate_covariance(rows, full=True) if given is None else given
    matrix = parameters.check_square_matrix(given, rows.shape[1], key)
    directions = whitening(matrix, key, inverted=key == "VI")
    centre = _centre(rows)
    extent = np.maximum(rows.max(axis=0) - centre, centre - rows.min(axis=0))
    shrink = _shrinking(np.abs(directions).sum(axis=1).max())
    transform = transforms.Whitening(float_dtype(rows), centre, directions * shrink, extent)
    error = _sum_error(rows.shape[1])
    bounds = _bounds(SumOfSquares(), error, error + transform.relative_error, shrink)
    return Metric(spec, distances.Mahalanobis(directions), bounds, transform, {key: matrix})


def cosine(spec: MetricSpec, rows: Array, *, centred: bool = False) -> Metric:
    error = _sum_error(rows.shape[1])
    formula = distances.Correlation() if centred else distances.Cosine()
    transform = transforms.Normalizing(float_dtype(rows), centred)
    return Metric(spec, formula, _chord_bounds(error), transform)


def inner_product(spec: MetricSpec, rows: Matrix) -> Metric:
    """All of its error is absolute, and comes from the transform."""
    values = rows.data if is_sparse(rows) else rows
    if values.dtype.itemsize < 4:  # their range will do, and saves a pass
        largest = 2.0**16 if values.dtype.kind == "f" else 2.0**8
    else:
        largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    transform = transforms.ForProducts(float_dtype(rows), np.array([largest]))
    formula = sparse_distances.SparseInnerProduct() if is_sparse(rows) else distances.InnerProduct()
    reduced = reduced_distances.NegatedProduct()
    bounds = ErrorBounds(reduced, 1.0, 0.0, underflow=_SMALLEST_PRODUCT, least=-math.inf)
    return Metric(spec, formula, bounds, transform)


def hamming(spec: MetricSpec, rows: Array) -> Metric:
    error = _sum_error(rows.shape[1])
    bounds = _bounds(reduced_distances.MismatchCount(), error, error, float(rows.shape[1]))
    return Metric(spec, distances.Hamming(rows.shape[1]), bounds, Transform(float_dtype(rows)))


def haversine(spec: MetricSpec, rows: Array) -> Metric:
    """Points are a chord apart, which is never longer than the arc."""
    error = _sum_error(rows.shape[1])
    sphere = transforms.Sphere(np.dtype(np.float64))  # float32 would blur the globe by half a metre
    return Metric(spec, distances.Haversine(), _bounds(SumOfSquares(), error, error), sphere)


def exact_only(formula: distances.Formula, spec: MetricSpec, rows: Array) -> Metric:
    bounds = _bounds(reduced_distances.ExactDistance(formula), _sum_error(rows.shape[1]), 0.0)
    return Metric(spec, formula, bounds, Transform(float_dtype(rows)))


def sparse_minkowski(spec: MetricSpec, rows: Matrix, p: float) -> Metric:
    error = _sum_error(transforms.most_entries(rows))
    formula: distances.Formula = sparse_distances.SparseEuclidean(spec.name == "sqeuclidean")
    reduced: Reduced = SumOfSquares()
    if p == 1:
        formula, reduced = sparse_distances.SparseManhattan(), SumOfAbsolutes()
    bounds = _bounds(reduced, error, error, power=_power(spec, p))
    return Metric(spec, formula, bounds, Transform(float_dtype(rows)), {"p": p})


def sparse_cosine(spec: MetricSpec, rows: Matrix) -> Metric:
    error = _sum_error(transforms.most_entries(rows))
    transform = transforms.SparseNormalizing(float_dtype(rows), error)
    return Metric(spec, sparse_distances.SparseCosine(), _chord_bounds(error), transform)


def sparse_sets(
    formula: distances.Boolean, discount: float, spec: MetricSpec, rows: Matrix
) -> Metric:
    """Counts are exact, so only their ratio is rounded."""
    bounds = _bounds(reduced_distances.UnsharedFraction(discount), _sum_error(1), _sum_error(1))
    exact = sparse_distances.SparseBoolean(formula, rows.shape[1])
    return Metric(spec, exact, bounds, transforms.SparseMembership(float_dtype(rows)))
