"""Reduced distances: the cheap, vectorised sums that engines rank points by.

As in scikit-learn's trees, a reduced distance orders points as the true one does, but leaves out
the final root. It is a term for each axis and a way to combine terms. It never shrinks when a
difference grows, so the gaps between a query and a box give a lower bound for every point inside.

`to_distance` takes the root, which gives a value that obeys the triangle inequality.
`error_bounds.ErrorBounds` holds the errors in that value.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin.arrays import Floats
from nearkin.kernels.distances import Formula, exact_distances
from nearkin.kernels.panels import Panel, column_of, differences
from nearkin.kernels.registry import inline, method
from nearkin.kernels.simd import (
    Vector,
    absolute,
    maximum,
    minimum,
    multiply_add,
    read,
    reinterpret,
    splat,
    sqrt,
    where,
)

Reduced: TypeAlias = Any  # one of the classes below


def _unchanged(_reduced: Reduced, value: Any) -> Any:
    return value


def _over_axes(reduced: Reduced, panel: Panel, point: Floats) -> Vector:
    total = panel.zeros
    for axis in range(len(point)):
        total = accumulate(reduced, total, differences(panel, point, axis))
    return total


reduced_distances = method("reduced_distances", _over_axes)  # (reduced, panel, point) -> vector
accumulate = method("accumulate")  # (reduced, total, one axis's differences) -> total
to_distance = method("to_distance", _unchanged)  # (reduced, a reduced distance) -> distance
from_distance = method("from_distance", _unchanged)
# The same on vectors, for a class whose scalar functions do not take them.
to_distances = method("to_distances", lambda reduced, totals: to_distance(reduced, totals))
from_distances = method("from_distances", lambda reduced, values: from_distance(reduced, values))
# For sparse points, in `inverted_scan`'s terms: (reduced, norms, overlaps) -> reduced distances
from_overlaps = method("from_overlaps", lambda _reduced, norms, overlaps: norms - overlaps)


class SumOfSquares(NamedTuple):
    """The sum of squared differences."""

    def accumulate(self, total: Vector, gaps: Vector) -> Vector:
        return multiply_add(gaps, gaps, total)

    def to_distance(self, total: Vector) -> Vector:
        return sqrt(total)

    def from_distance(self, distance: Vector) -> Vector:
        return distance * distance


class SumOfAbsolutes(NamedTuple):
    """The sum of absolute differences."""

    def accumulate(self, total: Vector, gaps: Vector) -> Vector:
        return total + absolute(gaps)


class LargestAbsolute(NamedTuple):
    """The largest absolute difference."""

    def accumulate(self, total: Vector, gaps: Vector) -> Vector:
        return maximum(total, absolute(gaps))


class MismatchCount(NamedTuple):
    """The number of differences that are not zero."""

    def accumulate(self, total: Vector, gaps: Vector) -> Vector:
        return total + where(gaps != 0.0, 1.0, 0.0)


class SumOfPowers(NamedTuple):
    """The sum of absolute differences to the power `p`, each only approximately."""

    p: float
    root: float  # max(p, 1): below 1, the sum itself obeys the triangle inequality

    def accumulate(self, total: Vector, gaps: Vector) -> Vector:
        return total + approximate_power(absolute(gaps), self.p)

    def to_distance(self, total: float) -> float:
        return math.pow(total, 1.0 / self.root)

    def from_distance(self, distance: float) -> float:
        return math.pow(distance, self.root)

    def to_distances(self, totals: Vector) -> Vector:
        return where(totals < np.inf, approximate_power(totals, 1.0 / self.root), np.inf)

    def from_distances(self, distances: Vector) -> Vector:
        return approximate_power(distances, self.root)


class NegatedProduct(NamedTuple):
    """The negated dot product. It is no sum over differences, so no tree can bound it."""

    def reduced_distances(self, panel: Panel, point: Floats) -> Vector:
        total = panel.zeros
        for axis in range(len(point)):
            total = multiply_add(column_of(panel, axis), splat(-read(point, axis), total), total)
        return total

    def from_overlaps(self, _norms: Vector, overlaps: Vector) -> Vector:
        return overlaps * -0.5


class UnsharedFraction(NamedTuple):
    """For sparse points of ones: the Jaccard distance, or with a `discount` of 0, Dice's."""

    discount: float

    def from_overlaps(self, norms: Vector, overlaps: Vector) -> Vector:
        return (norms - overlaps) / (norms - overlaps * self.discount)


class ExactDistance(NamedTuple):
    """The distance itself, for a formula that has nothing cheaper. Negative ones count as 0."""

    formula: Formula

    def reduced_distances(self, panel: Panel, point: Floats) -> Vector:
        return maximum(exact_distances(self.formula, panel, point), 0.0)


_ONE = 1023 << 52
_MANTISSA = (1 << 52) - 1
_TWO_TO_52 = 1075 << 52  # adding a small integer to these bits adds it to the float 2**52


@inline
def approximate_power(values: Vector, p: float) -> Vector:
    """Return `values ** p` as `2 ** (p * log2(values))`, with a cubic for each function.

    On the mantissa, the cubic for log2 is within 0.0011, and the one for exp2 within a factor of
    1.00016. Both are exact at the ends, so neighbouring octaves meet.
    """
    word = reinterpret(values, np.int64)
    exponent = reinterpret((word >> 52) | _TWO_TO_52, np.float64) - (2.0**52 + 1023.0)
    above = reinterpret((word & _MANTISSA) | _ONE, np.float64) - 1.0
    logarithm = exponent + above * (1.4208645 + above * (above * 0.1563861 - 0.5772506))
    wanted = minimum(maximum(logarithm * p, -1021.5), 1024.5)
    rounded = (wanted + 1022.5) + 2.0**52  # its low bits hold floor(wanted) + 1023
    fraction = wanted - (rounded - (2.0**52 + 1023.0))
    octave = reinterpret(reinterpret(rounded, np.int64) << 52, np.float64)
    return octave * (1.0 + fraction * (0.6954243 + fraction * (0.2263077 + fraction * 0.078268)))
