"""The distances that users see.

Each is computed in float64 from the stored values, one column after another from the first, with
every operation rounded on its own. Speed comes from measuring several rows at once, one to a lane,
which leaves each row's arithmetic as it would be alone. `docs/search.md` states the formulas.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.metrics.groups import Group, column_of, differences
from nearkin.search.runtime.compiling import inline, method
from nearkin.search.runtime.lanes import (
    Lanes,
    absolute,
    bits,
    c_math,
    maximum,
    minimum,
    square_root,
    where,
)
from nearkin.search.runtime.memory import read

Floats = NDArray[np.float64]

measure = method("measure")  # (formula, group, query) -> the group's distances
# (formula, distance) -> the span between points that far apart
span_of = method("span_of", lambda _formula, distance: distance)

UNDERFLOWING = 1e-180  # a sum below this may have lost terms, and is summed again, rescaled
BOOST = 2.0**600
CANCELLING = 2.0**-10  # below this, 1 - cos has lost too many digits


@inline
def _sum_of_squares(group: Group, query: Floats, weights: Floats, boost: float) -> Lanes:
    total = group.zeros
    for column in range(len(query)):
        gaps = differences(group, query, column) * boost
        total += gaps * read(weights, column) * gaps
    return total


class Euclidean(NamedTuple):
    weights: Floats

    def measure(self, group: Group, query: Floats) -> Lanes:
        total = _sum_of_squares(group, query, self.weights, 1.0)
        distances, tiny = square_root(total), total < UNDERFLOWING
        if bits(tiny):
            boosted = square_root(_sum_of_squares(group, query, self.weights, BOOST))
            return where(tiny, boosted * (1.0 / BOOST), distances)
        return distances


class SquaredEuclidean(NamedTuple):
    weights: Floats

    def measure(self, group: Group, query: Floats) -> Lanes:
        return _sum_of_squares(group, query, self.weights, 1.0)

    def span_of(self, distance: float) -> float:
        return math.sqrt(distance)


class Manhattan(NamedTuple):
    weights: Floats

    def measure(self, group: Group, query: Floats) -> Lanes:
        total = group.zeros
        for column in range(len(query)):
            total += absolute(differences(group, query, column)) * read(self.weights, column)
        return total


@inline
def _sizes(group: Group, query: Floats, weights: Floats, column: int) -> Lanes:
    """Return one column's absolute differences, or zeros if its weight is zero."""
    return absolute(differences(group, query, column)) * np.sign(read(weights, column))


@inline
def _largest(group: Group, query: Floats, weights: Floats) -> Lanes:
    largest = group.zeros
    for column in range(len(query)):
        largest = maximum(largest, _sizes(group, query, weights, column))
    return largest


class Chebyshev(NamedTuple):
    weights: Floats

    def measure(self, group: Group, query: Floats) -> Lanes:
        return _largest(group, query, self.weights)


@inline
def _sum_of_powers(group: Group, query: Floats, weights: Floats, p: float, unit: Lanes) -> Lanes:
    total = group.zeros
    for column in range(len(query)):
        sizes = _sizes(group, query, weights, column) / unit
        total += c_math("pow", sizes, (p,)) * read(weights, column)
    return total


class Minkowski(NamedTuple):
    weights: Floats
    p: float

    def measure(self, group: Group, query: Floats) -> Lanes:
        unit = group.zeros + 1.0
        total = _sum_of_powers(group, query, self.weights, self.p, unit)
        out_of_range = (total < UNDERFLOWING) | (total == np.inf)
        if bits(out_of_range):
            largest = _largest(group, query, self.weights)
            unit = where(out_of_range & (largest > 0.0), largest, unit)
            total = _sum_of_powers(group, query, self.weights, self.p, unit)
        return c_math("pow", total, (1.0 / self.p,)) * unit

    def span_of(self, distance: float) -> float:
        return math.pow(distance, min(self.p, 1.0))


class Hamming(NamedTuple):
    columns: int

    def measure(self, group: Group, query: Floats) -> Lanes:
        total = group.zeros
        for column in range(len(query)):
            total += where(differences(group, query, column) != 0.0, 1.0, 0.0)
        return total / float(self.columns)

    def span_of(self, distance: float) -> float:
        return distance * self.columns


class Mahalanobis(NamedTuple):
    whitening: Floats  # rank x columns; its transpose times itself is the inverse covariance

    def measure(self, group: Group, query: Floats) -> Lanes:
        total = group.zeros
        for direction in range(len(self.whitening)):
            along = group.zeros
            for column in range(len(query)):
                factor = read(self.whitening, direction * len(query) + column)
                along += differences(group, query, column) * factor
            total += along * along
        return square_root(total)


@inline
def _cosine(group: Group, query: Floats, offsets: Any, query_offsets: Any) -> Lanes:
    """Return one minus the cosine, after taking two offsets in turn from every value."""
    products = squares = group.zeros
    query_length = 0.0
    for column in range(len(query)):
        values = column_of(group, column) - offsets[0] - offsets[1]
        value = read(query, column) - query_offsets[0] - query_offsets[1]
        products += values * value
        squares += values * values
        query_length += value * value
    lengths, query_length = square_root(squares), np.sqrt(query_length)
    both = lengths * query_length
    distances = where(both == 0.0, 1.0, 1.0 - products / both)
    close = distances < CANCELLING
    if bits(close):
        chords = group.zeros
        for column in range(len(query)):
            values = column_of(group, column) - offsets[0] - offsets[1]
            value = read(query, column) - query_offsets[0] - query_offsets[1]
            gaps = values / lengths - value / query_length
            chords += gaps * gaps
        distances = where(close, chords * 0.5, distances)
    return where(lengths + query_length == 0.0, 0.0, minimum(distances, 2.0))


class Cosine(NamedTuple):
    """One minus the cosine. A row of zeros is at 0 from its like, and at 1 from all others."""

    columns: int

    def measure(self, group: Group, query: Floats) -> Lanes:
        return _cosine(group, query, (0.0, 0.0), (0.0, 0.0))

    def span_of(self, distance: float) -> float:
        return math.sqrt(2.0 * distance)


class Correlation(NamedTuple):
    """The cosine distance between rows less their means.

    The first value is taken off before the mean is found, so a constant row becomes exact zeros.
    """

    columns: int

    def measure(self, group: Group, query: Floats) -> Lanes:
        firsts, first = column_of(group, 0), read(query, 0)
        totals, total = group.zeros, 0.0
        for column in range(self.columns):
            totals += column_of(group, column) - firsts
            total += read(query, column) - first
        return _cosine(group, query, (firsts, totals / self.columns), (first, total / self.columns))

    def span_of(self, distance: float) -> float:
        return math.sqrt(2.0 * distance)


class Haversine(NamedTuple):
    """The angle between two (latitude, longitude) pairs, in radians."""

    columns: int = 2

    def measure(self, group: Group, query: Floats) -> Lanes:
        north = c_math("sin", differences(group, query, 0) * 0.5, ())
        east = c_math("sin", differences(group, query, 1) * 0.5, ())
        narrowing = c_math("cos", column_of(group, 0), ()) * math.cos(read(query, 0))
        haversine = minimum(maximum(north * north + narrowing * east * east, 0.0), 1.0)
        return c_math("asin", square_root(haversine), ()) * 2.0

    def span_of(self, distance: float) -> float:
        return 2.0 * math.sin(0.5 * min(distance, math.pi))
