"""Measure the cascade's survivors on the stored rows themselves, a vector of columns at a time.

Narrow rows are no larger than their 16-bit codes would be, so those are not kept. Nor are they for
inner products, whose best rows are the long ones that codes clip.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Singles
from nearkin.kernels import candidates, simd
from nearkin.kernels.arguments import Refiner
from nearkin.kernels.candidates import Candidates
from nearkin.kernels.cascade_scan import FineRows, Measuring, keep_visible, update_reach
from nearkin.kernels.exact import VALUES_AT_ONCE, DenseRows, load_values, prefetch_row
from nearkin.kernels.registry import inline, kernel, method
from nearkin.kernels.simd import Vector, convert, multiply_add, read, reduce_sum

_AHEAD = 4  # rows that are being fetched while one is measured
_UNDERFLOW = 1e-15  # its square is above the sum of all the terms that float32 may lose

Sums: TypeAlias = tuple[Vector, Vector]

_add = method("add")  # (sum, two sums so far, the row's values, the query's) -> both sums
_reduced_range = method("reduced_range")  # (sum, stored, position, query) -> two bounds


@inline
def _add_terms(kind: Any, stored: Any, position: int, points: Array, query: int) -> tuple[Any, Any]:
    """Sum a `kind` of terms over the columns, in the dtype of `points`. It has up to two sums."""
    asked, start, asked_start = (
        DenseRows(points, 0, 0, 0),
        position * stored.columns,
        query * points.shape[1],
    )
    first = second = convert(simd.splat(0.0, VALUES_AT_ONCE), points.dtype)
    whole = stored.columns & -VALUES_AT_ONCE
    for column in range(0, whole, VALUES_AT_ONCE):
        values = convert(load_values(stored, start + column, VALUES_AT_ONCE), points.dtype)
        own = load_values(asked, asked_start + column, VALUES_AT_ONCE)
        first, second = _add(kind, first, second, values, own)
    if whole < stored.columns:
        values = convert(load_values(stored, start + whole, stored.columns - whole), points.dtype)
        own = load_values(asked, asked_start + whole, stored.columns - whole)
        first, second = _add(kind, first, second, values, own)
    return np.float64(reduce_sum(first)), np.float64(reduce_sum(second))


class Products(NamedTuple):
    """These are summed in float64, whose error the query's own covers."""

    def add(self, total: Vector, unused: Vector, values: Vector, asked: Vector) -> Sums:
        return multiply_add(values, asked, total), unused

    def reduced_range(self, stored: "Stored", position: int, query: int) -> tuple[float, float]:
        total, _ = _add_terms(self, stored.rows, position, stored.points, query)
        return -total, -total


class Squares(NamedTuple):
    """These are summed in float32."""

    def add(self, total: Vector, unused: Vector, values: Vector, asked: Vector) -> Sums:
        return multiply_add(values - asked, values - asked, total), unused

    def reduced_range(self, stored: "Stored", position: int, query: int) -> tuple[float, float]:
        total, _ = _add_terms(self, stored.rows, position, stored.singles, query)
        distance = math.sqrt(total)
        error = distance * stored.error + stored.roundings[query] + _UNDERFLOW
        lower, upper = max(distance - error, 0.0), distance + error
        return lower * lower, upper * upper


class Chords(NamedTuple):
    """Points of length 1 are `2 - 2 cos` apart, squared. Both sums are in float32.

    The cosine is off by a sum's error for the products, half as much for the length, and the
    query's rounding. A narrow value is 0 or over 2**-25 in size, so its square does not underflow.
    """

    def add(self, products: Vector, squares: Vector, values: Vector, asked: Vector) -> Sums:
        return multiply_add(values, asked, products), multiply_add(values, values, squares)

    def reduced_range(self, stored: "Stored", position: int, query: int) -> tuple[float, float]:
        products, squares = _add_terms(self, stored.rows, position, stored.singles, query)
        along_last_axis = stored.points[query, stored.rows.columns]  # as a row of zeros is
        cosine = products / math.sqrt(squares) if squares else along_last_axis
        error = 2 * (2 * stored.error + stored.roundings[query] + _UNDERFLOW)
        return 2 - 2 * cosine - error, 2 - 2 * cosine + error


def single_sum_error(columns: int) -> float:
    """Bound the relative error of a float32 sum, by twice the roundings on its longest path."""
    return (columns // VALUES_AT_ONCE + 10) * 2.0**-23


class Stored(NamedTuple):
    rows: Any  # `DenseRows` one after another, or `NarrowRows`
    sum: Any  # one of the classes above
    points: Floats  # the queries'
    singles: Singles  # those in float32, unless `sum` is `Products`
    roundings: Floats  # how far each then moved
    error: float  # the `single_sum_error` of these rows


@kernel
def round_to_singles(points: Floats, singles: Singles, roundings: Floats) -> None:
    """A point that overflows is far outside the codes' range, and so is given up."""
    asked, axes = DenseRows(points, 0, 0, 0), points.shape[1]
    for point in range(len(points)):
        total = simd.splat(0.0, VALUES_AT_ONCE)
        for axis in range(0, axes, VALUES_AT_ONCE):
            values = load_values(asked, point * axes + axis, axes - axis)
            rounded = convert(values, np.float32)
            simd.store(singles, point * singles.shape[1] + axis, rounded)
            moved = values - convert(rounded, np.float64)
            total = multiply_add(moved, moved, total)
        roundings[point] = math.sqrt(reduce_sum(total)) * (1 + 2.0**-20)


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
        lower, upper = _reduced_range(stored.sum, stored, position, query)
        asked.measured[query] += 1
        if lower <= lists.states[query].threshold:
            candidates.push_row(lists, query, lower, upper, position)
            update_reach(lists, refiner, fine, asked, query)
