"""Measure the cascade's survivors on the stored rows themselves, a vector of columns at a time.

Narrow rows are no larger than their 16-bit codes would be, so those are not kept. Nor are they for
inner products, whose best rows are the long ones that codes clip.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Integers
from nearkin.kernels import candidates, simd
from nearkin.kernels.arguments import Refiner
from nearkin.kernels.candidates import Candidates
from nearkin.kernels.cascade_scan import FineRows, Measuring, keep_visible, update_reach
from nearkin.kernels.exact import VALUES_AT_ONCE, DenseRows, load_values, prefetch_row
from nearkin.kernels.registry import inline, kernel, method
from nearkin.kernels.simd import Vector, convert, multiply_add, read, reduce_sum

_AHEAD = 4  # rows that are being fetched while one is measured

# (sum, stored rows, a position, the queries' points, a query) -> bounds on the reduced distance
_reduced_range = method("reduced_range")


@inline
def _both(stored: Any, position: int, points: Floats, query: int, column: int) -> tuple[Any, Any]:
    """Return a vector of the row's values, and of the query's, with zeros past the last column."""
    left, asked = stored.columns - column, DenseRows(points, 0, 0, 0)
    values = load_values(stored, position * stored.columns + column, left)
    return convert(values, np.float64), load_values(asked, query * points.shape[1] + column, left)


@inline
def _zeros() -> Vector:
    return simd.splat(0.0, VALUES_AT_ONCE)


class Squares(NamedTuple):
    def reduced_range(
        self, stored: Any, position: int, points: Floats, query: int
    ) -> tuple[float, float]:
        total = _zeros()
        for column in range(0, stored.columns, VALUES_AT_ONCE):
            values, asked = _both(stored, position, points, query, column)
            total = multiply_add(values - asked, values - asked, total)
        return reduce_sum(total), reduce_sum(total)


class Products(NamedTuple):
    def reduced_range(
        self, stored: Any, position: int, points: Floats, query: int
    ) -> tuple[float, float]:
        total = _zeros()
        for column in range(0, stored.columns, VALUES_AT_ONCE):
            values, asked = _both(stored, position, points, query, column)
            total = multiply_add(values, asked, total)
        return -reduce_sum(total), -reduce_sum(total)


class Chords(NamedTuple):
    """Points of length 1 are `2 - 2 cos` apart, squared. That cancels, so it has an `error`."""

    error: float

    def reduced_range(
        self, stored: Any, position: int, points: Floats, query: int
    ) -> tuple[float, float]:
        products = squares = _zeros()
        for column in range(0, stored.columns, VALUES_AT_ONCE):
            values, asked = _both(stored, position, points, query, column)
            products = multiply_add(values, asked, products)
            squares = multiply_add(values, values, squares)
        length = math.sqrt(reduce_sum(squares))
        # A row of zeros lies along the last axis.
        cosine = reduce_sum(products) / length if length else points[query, stored.columns]
        return 2 - 2 * cosine - self.error, 2 - 2 * cosine + self.error


class Stored(NamedTuple):
    rows: Any  # `DenseRows` one after another, or `NarrowRows`
    sum: Any  # one of the classes above
    points: Floats  # the queries'


@kernel
def measure_stored(
    lists: Candidates,
    refiner: Refiner,
    fine: FineRows,
    asked: Measuring,
    members: Integers,
    stored: Stored,
    queue: Integers,
    count: int,
) -> None:
    """Push those of the queue's rows that are within their queries' thresholds."""
    kept = keep_visible(lists, members, queue, count)
    for at in range(-_AHEAD, kept):
        if at + _AHEAD < kept:
            prefetch_row(stored.rows, read(members, read(queue, 2 * (at + _AHEAD) + 1)))
        if at < 0 or read(asked.reaches, read(queue, 2 * at)) < 0:
            continue
        query, position = read(queue, 2 * at), read(members, read(queue, 2 * at + 1))
        lower, upper = _reduced_range(stored.sum, stored.rows, position, stored.points, query)
        asked.measured[query] += 1
        if lower <= lists.states[query].threshold:
            candidates.push_row(lists, query, lower, upper, position)
            update_reach(lists, refiner, fine, asked, query)
