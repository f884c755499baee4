"""Exact distances between sparse rows.

Each formula merges the columns that either row has, in order. The other columns would add zeros,
so the distance has the same bits as on dense rows.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers
from nearkin.kernels.distances import (
    CANCELLATION_LIMIT,
    RESCALE,
    UNDERFLOW_LIMIT,
    Boolean,
    distances_from_counts,
)
from nearkin.kernels.registry import inline, method
from nearkin.kernels.simd import read, reduce_max, select, splat

sparse_distance = method("distance")  # (formula, row, query) -> distance

_PAST_LAST_COLUMN = 2**31


class SparseRow(NamedTuple):
    """The entries `start` to `stop` of a CSR matrix's arrays. `values[stop]` can be read."""

    columns: Integers
    values: Array
    start: int
    stop: int


@inline
def _merge_step(
    row: SparseRow, query: SparseRow, at: int, query_at: int
) -> tuple[float, float, int, int]:
    """Return both values in the next column that either has, and the entries after it.

    Which row has that column cannot be predicted, so factors of 0 or 1 stand for branches.
    """
    column = np.int64(read(row.columns, at)) if at < row.stop else _PAST_LAST_COLUMN
    other = np.int64(read(query.columns, query_at)) if query_at < query.stop else _PAST_LAST_COLUMN
    in_row, in_query = select(column <= other, 1, 0), select(other <= column, 1, 0)
    value = float(np.float64(read(row.values, at)) * in_row)
    return value, read(query.values, query_at) * in_query, at + in_row, query_at + in_query


@inline
def _sum_of_gaps(
    row: SparseRow, query: SparseRow, lengths: tuple[float, float], scale: float, square: bool
) -> float:
    """Sum the squared or absolute differences, after dividing each row by its length."""
    total = 0.0
    at, query_at = row.start, query.start
    while at < row.stop or query_at < query.stop:
        value, query_value, at, query_at = _merge_step(row, query, at, query_at)
        gap = (value / lengths[0] - query_value / lengths[1]) * scale
        total += gap * gap if square else abs(gap)
    return total


class SparseEuclidean(NamedTuple):
    squared: bool

    def distance(self, row: SparseRow, query: SparseRow) -> float:
        total = _sum_of_gaps(row, query, (1.0, 1.0), 1.0, True)
        if self.squared:
            return total
        if total < UNDERFLOW_LIMIT:
            return math.sqrt(_sum_of_gaps(row, query, (1.0, 1.0), RESCALE, True)) / RESCALE
        return math.sqrt(total)


class SparseManhattan(NamedTuple):
    def distance(self, row: SparseRow, query: SparseRow) -> float:
        return _sum_of_gaps(row, query, (1.0, 1.0), 1.0, False)


class SparseCosine(NamedTuple):
    def distance(self, row: SparseRow, query: SparseRow) -> float:
        products = squares = query_squares = 0.0
        at, query_at = row.start, query.start
        while at < row.stop or query_at < query.stop:
            value, query_value, at, query_at = _merge_step(row, query, at, query_at)
            products += value * query_value
            squares += value * value
            query_squares += query_value * query_value
        if squares == 0.0 or query_squares == 0.0:
            return 0.0 if squares == query_squares else 1.0
        lengths = math.sqrt(squares), math.sqrt(query_squares)
        distance = 1.0 - products / (lengths[0] * lengths[1])
        if distance < CANCELLATION_LIMIT:
            return _sum_of_gaps(row, query, lengths, 1.0, True) * 0.5
        return min(distance, 2.0)


class SparseInnerProduct(NamedTuple):
    def distance(self, row: SparseRow, query: SparseRow) -> float:
        total = 0.0
        at, query_at = row.start, query.start
        while at < row.stop and query_at < query.stop:
            value, query_value, at, query_at = _merge_step(row, query, at, query_at)
            total += value * query_value
        return 0.0 - total


class SparseBoolean(NamedTuple):
    formula: Boolean
    columns: int

    def distance(self, row: SparseRow, query: SparseRow) -> float:
        unlike = in_row = in_query = 0.0
        at, query_at = row.start, query.start
        while at < row.stop or query_at < query.stop:
            value, query_value, at, query_at = _merge_step(row, query, at, query_at)
            unlike += (value != 0.0) != (query_value != 0.0)
            in_row += value != 0.0
            in_query += query_value != 0.0
        unlikes, in_rows, columns = splat(unlike, 2), splat(in_row, 2), float(self.columns)
        return reduce_max(distances_from_counts(self.formula, unlikes, in_rows, in_query, columns))
