"""Exact distances between dense rows: the only numbers that users see.

Each *formula* is computed in float64 from the stored values, one column after another from the
first, with every operation rounded on its own. Speed comes from taking several rows at once, one to
a lane, which leaves each row's arithmetic as it would be alone. `docs/search.md` states them all.

A formula is a named tuple whose `distances` method takes a panel of rows and a query.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin.arrays import Floats
from nearkin.kernels.panels import Panel, column_of, differences
from nearkin.kernels.registry import inline, method
from nearkin.kernels.simd import (
    Vector,
    absolute,
    any_lane,
    c_math,
    maximum,
    minimum,
    read,
    sqrt,
    where,
)

Formula: TypeAlias = Any

exact_distances = method("distances")  # (formula, panel, query) -> a distance for each row
# For rows of bits: (formula, how many columns differ, how many are set in each row, how many in the
# query, columns) -> a distance for each row
distances_from_counts = method("from_counts")

UNDERFLOW_LIMIT = 1e-180  # a sum below this may have lost terms, and is summed again, rescaled
RESCALE = 2.0**600  # a power of two, so that rescaling is exact
CANCELLATION_LIMIT = 2.0**-10  # below this, 1 - cos has lost too many digits


@inline
def _sum_of_squares(panel: Panel, query: Floats, weights: Floats, scale: float) -> Vector:
    total = panel.zeros
    for column in range(len(query)):
        gaps = differences(panel, query, column) * scale
        total += gaps * read(weights, column) * gaps
    return total


class Euclidean(NamedTuple):
    weights: Floats

    def distances(self, panel: Panel, query: Floats) -> Vector:
        total = _sum_of_squares(panel, query, self.weights, 1.0)
        tiny = total < UNDERFLOW_LIMIT
        if any_lane(tiny):
            rescaled = sqrt(_sum_of_squares(panel, query, self.weights, RESCALE))
            return where(tiny, rescaled * (1.0 / RESCALE), sqrt(total))
        return sqrt(total)


class SquaredEuclidean(NamedTuple):
    weights: Floats

    def distances(self, panel: Panel, query: Floats) -> Vector:
        return _sum_of_squares(panel, query, self.weights, 1.0)


class Manhattan(NamedTuple):
    weights: Floats

    def distances(self, panel: Panel, query: Floats) -> Vector:
        total = panel.zeros
        for column in range(len(query)):
            total += absolute(differences(panel, query, column)) * read(self.weights, column)
        return total


@inline
def _absolute_differences(panel: Panel, query: Floats, weights: Floats, column: int) -> Vector:
    """Return one column's absolute differences, or zeros if its weight is zero."""
    return absolute(differences(panel, query, column)) * np.sign(read(weights, column))


@inline
def _largest(panel: Panel, query: Floats, weights: Floats) -> Vector:
    largest = panel.zeros
    for column in range(len(query)):
        largest = maximum(largest, _absolute_differences(panel, query, weights, column))
    return largest


class Chebyshev(NamedTuple):
    weights: Floats

    def distances(self, panel: Panel, query: Floats) -> Vector:
        return _largest(panel, query, self.weights)


@inline
def _sum_of_powers(panel: Panel, query: Floats, weights: Floats, p: float, unit: Vector) -> Vector:
    total = panel.zeros
    for column in range(len(query)):
        gaps = _absolute_differences(panel, query, weights, column) / unit
        total += c_math("pow", gaps, (p,)) * read(weights, column)
    return total


class Minkowski(NamedTuple):
    weights: Floats
    p: float

    def distances(self, panel: Panel, query: Floats) -> Vector:
        unit = panel.zeros + 1.0
        total = _sum_of_powers(panel, query, self.weights, self.p, unit)
        is_extreme = (total < UNDERFLOW_LIMIT) | (total == np.inf)
        if any_lane(is_extreme):
            largest = _largest(panel, query, self.weights)
            unit = where(is_extreme & (largest > 0.0), largest, unit)
            total = _sum_of_powers(panel, query, self.weights, self.p, unit)
        return c_math("pow", total, (1.0 / self.p,)) * unit


class Hamming(NamedTuple):
    columns: int

    def distances(self, panel: Panel, query: Floats) -> Vector:
        total = panel.zeros
        for column in range(len(query)):
            total += where(differences(panel, query, column) != 0.0, 1.0, 0.0)
        return total / float(self.columns)

    def from_counts(self, unlike: Vector, _in_rows: Vector, _in_query: float, _: float) -> Vector:
        return unlike / float(self.columns)


class InnerProduct(NamedTuple):
    """The negated dot product, so that smaller is nearer."""

    def distances(self, panel: Panel, query: Floats) -> Vector:
        total = panel.zeros
        for column in range(len(query)):
            total += column_of(panel, column) * read(query, column)
        return 0.0 - total  # never -0.0


class Mahalanobis(NamedTuple):
    whitening: Floats  # rank x columns; its transpose times itself is the inverse covariance

    def distances(self, panel: Panel, query: Floats) -> Vector:
        total = panel.zeros
        for direction in range(len(self.whitening)):
            along = panel.zeros
            for column in range(len(query)):
                factor = read(self.whitening, direction * len(query) + column)
                along += differences(panel, query, column) * factor
            total += along * along
        return sqrt(total)


@inline
def _cosine(panel: Panel, query: Floats, offsets: Any, query_offsets: Any) -> Vector:
    """Return one minus the cosine, after taking two offsets in turn from every value.

    Where that cancels, it is computed again as `|x / |x| - q / |q||^2 / 2`, which is equal.
    """
    products = squares = panel.zeros
    query_squares = 0.0
    for column in range(len(query)):
        values = column_of(panel, column) - offsets[0] - offsets[1]
        value = read(query, column) - query_offsets[0] - query_offsets[1]
        products += values * value
        squares += values * values
        query_squares += value * value
    lengths, query_length = sqrt(squares), np.sqrt(query_squares)
    both = lengths * query_length
    result = where(both == 0.0, 1.0, 1.0 - products / both)
    close = result < CANCELLATION_LIMIT
    if any_lane(close):
        chords = panel.zeros
        for column in range(len(query)):
            values = column_of(panel, column) - offsets[0] - offsets[1]
            value = read(query, column) - query_offsets[0] - query_offsets[1]
            gaps = values / lengths - value / query_length
            chords += gaps * gaps
        result = where(close, chords * 0.5, result)
    return where(lengths + query_length == 0.0, 0.0, minimum(result, 2.0))


class Cosine(NamedTuple):
    """One minus the cosine. A row of zeros is at 0 from its like, and at 1 from all others."""

    def distances(self, panel: Panel, query: Floats) -> Vector:
        return _cosine(panel, query, (0.0, 0.0), (0.0, 0.0))


class Correlation(NamedTuple):
    """The cosine distance between rows less their means.

    The first value is taken off before the mean is found, so a constant row becomes exact zeros.
    """

    def distances(self, panel: Panel, query: Floats) -> Vector:
        firsts, first = column_of(panel, 0), read(query, 0)
        totals, total = panel.zeros, 0.0
        for column in range(len(query)):
            totals += column_of(panel, column) - firsts
            total += read(query, column) - first
        return _cosine(panel, query, (firsts, totals / len(query)), (first, total / len(query)))


class Haversine(NamedTuple):
    """The angle between two (latitude, longitude) pairs, in radians."""

    def distances(self, panel: Panel, query: Floats) -> Vector:
        north = c_math("sin", differences(panel, query, 0) * 0.5, ())
        east = c_math("sin", differences(panel, query, 1) * 0.5, ())
        narrowing = c_math("cos", column_of(panel, 0), ()) * math.cos(read(query, 0))
        haversine = minimum(maximum(north * north + narrowing * east * east, 0.0), 1.0)
        return c_math("asin", sqrt(haversine), ()) * 2.0


@inline
def _ratio(part: Vector, whole: Vector) -> Vector:
    """Divide, taking 0 / 0 as 0."""
    return where(part == 0.0, 0.0, part / whole)


class Canberra(NamedTuple):
    def distances(self, panel: Panel, query: Floats) -> Vector:
        total = panel.zeros
        for column in range(len(query)):
            values, value = column_of(panel, column), read(query, column)
            total += _ratio(absolute(values - value), absolute(values) + abs(value))
        return total


class BrayCurtis(NamedTuple):
    def distances(self, panel: Panel, query: Floats) -> Vector:
        apart = together = panel.zeros
        for column in range(len(query)):
            values, value = column_of(panel, column), read(query, column)
            apart += absolute(values - value)
            together += absolute(values + value)
        return _ratio(apart, together)


class NanEuclidean(NamedTuple):
    """Euclidean over the columns that both rows have, scaled up to all. Infinite if none."""

    def distances(self, panel: Panel, query: Floats) -> Vector:
        total = shared = panel.zeros
        for column in range(len(query)):
            gaps = differences(panel, query, column)
            present = gaps == gaps  # false for NaN
            total = where(present, total + gaps * gaps, total)
            shared = where(present, shared + 1.0, shared)
        return where(shared > 0.0, sqrt(total / shared * float(len(query))), np.inf)


_JACCARD, _DICE, _SOKAL_SNEATH, _ROGERS_TANIMOTO, _RUSSELL_RAO, _YULE = range(6)


class Boolean(NamedTuple):
    """A dissimilarity between the sets of columns that are not zero."""

    kind: int

    def distances(self, panel: Panel, query: Floats) -> Vector:
        unlike = in_rows = panel.zeros
        in_query = 0.0
        for column in range(len(query)):
            in_row = where(column_of(panel, column) != 0.0, 1.0, 0.0)
            is_set = 1.0 if read(query, column) else 0.0  # a term, as a branch would mispredict
            unlike += absolute(in_row - is_set)
            in_rows += in_row
            in_query += is_set
        return distances_from_counts(self, unlike, in_rows, in_query, float(len(query)))

    def from_counts(
        self, unlike: Vector, in_rows: Vector, in_query: float, columns: float
    ) -> Vector:
        both = (in_rows + in_query - unlike) * 0.5
        if self.kind == _JACCARD:
            return _ratio(unlike, both + unlike)
        if self.kind == _DICE:
            return _ratio(unlike, 2.0 * both + unlike)
        if self.kind == _SOKAL_SNEATH:
            return _ratio(2.0 * unlike, both + 2.0 * unlike)
        if self.kind == _ROGERS_TANIMOTO:
            return 2.0 * unlike / (unlike + columns)
        if self.kind == _RUSSELL_RAO:
            return (columns - both) / columns
        crossed = (in_rows - both) * (in_query - both)
        return _ratio(2.0 * crossed, both * (columns - both - unlike) + crossed)


JACCARD, DICE, SOKAL_SNEATH, ROGERS_TANIMOTO, RUSSELL_RAO, YULE = map(Boolean, range(6))
