"""Metrics on sparse rows.

Each formula walks the columns that either row has, in order. The others would add zeros, so the
distance has the same bits as on dense rows.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.metrics.embeddings import EPSILON, Embedding, Floats
from nearkin.search.metrics.formulas import BOOST, CANCELLING, UNDERFLOWING
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.compiling import inline, method
from nearkin.search.runtime.memory import read, write
from nearkin.search.runtime.scalars import choose
from nearkin.search.stored import Csr, SparseStored, as_csr

Row = tuple[NDArray[np.int32], NDArray[Any]]  # its columns, in order, and their values

_between = method("between")  # (formula, row, query) -> distance
_LAST_COLUMN = 2**31


@inline
def _row(matrix: Csr, number: int) -> Row:
    start, stop = matrix.starts[number], matrix.starts[number + 1]
    return matrix.columns[start:stop], matrix.values[start:stop]


@inline
def _step(row: Row, query: Row, at: int, query_at: int) -> tuple[float, float, int, int]:
    """Return both values in the next column that either has, and the places after it."""
    column = np.int64(read(row[0], at)) if at < len(row[0]) else _LAST_COLUMN
    query_column = np.int64(read(query[0], query_at)) if query_at < len(query[0]) else _LAST_COLUMN
    ours, theirs = choose(column <= query_column, 1, 0), choose(query_column <= column, 1, 0)
    # Past a row's end lies the next row, or the padding that `as_csr` adds.
    value, query_value = np.float64(read(row[1], at)) * ours, read(query[1], query_at) * theirs
    return float(value), query_value, at + ours, query_at + theirs


@inline
def _sum_of_gaps(
    row: Row, query: Row, lengths: tuple[float, float], boost: float, square: bool
) -> float:
    total, at, query_at = 0.0, 0, 0
    while at < len(row[0]) or query_at < len(query[0]):
        value, query_value, at, query_at = _step(row, query, at, query_at)
        gap = (value / lengths[0] - query_value / lengths[1]) * boost
        total += gap * gap if square else abs(gap)
    return total


@inline
def measure_sparse(
    formula: Any, stored: SparseStored, queries: Csr, query: int, positions: Any, distances: Floats
) -> None:
    """Write the distance from one query to the row at each position."""
    for at in range(len(positions)):
        row = _row(stored.matrix, positions[at])
        write(distances, at, _between(formula, row, _row(queries, query)))


class SparseEuclidean(NamedTuple):
    squared: bool

    def between(self, row: Row, query: Row) -> float:
        total = _sum_of_gaps(row, query, (1.0, 1.0), 1.0, True)
        if self.squared:
            return total
        if total < UNDERFLOWING:
            return math.sqrt(_sum_of_gaps(row, query, (1.0, 1.0), BOOST, True)) / BOOST
        return math.sqrt(total)

    def span_of(self, distance: float) -> float:
        return math.sqrt(distance) if self.squared else distance


class SparseManhattan(NamedTuple):
    def between(self, row: Row, query: Row) -> float:
        return _sum_of_gaps(row, query, (1.0, 1.0), 1.0, False)


class SparseCosine(NamedTuple):
    def between(self, row: Row, query: Row) -> float:
        products, squares, query_squares, at, query_at = 0.0, 0.0, 0.0, 0, 0
        while at < len(row[0]) or query_at < len(query[0]):
            value, query_value, at, query_at = _step(row, query, at, query_at)
            products += value * query_value
            squares += value * value
            query_squares += query_value * query_value
        if squares == 0.0 or query_squares == 0.0:
            return 0.0 if squares == query_squares else 1.0
        lengths = math.sqrt(squares), math.sqrt(query_squares)
        distance = 1.0 - products / (lengths[0] * lengths[1])
        if distance < CANCELLING:
            return _sum_of_gaps(row, query, lengths, 1.0, True) * 0.5
        return min(distance, 2.0)

    def span_of(self, distance: float) -> float:
        return math.sqrt(2.0 * distance)


@dataclass(frozen=True)
class SparseNormalising(Embedding):
    """Scale to length 1. Empty rows get a column of their own, as dense rows of zeros do."""

    def __call__(self, rows: Any) -> Any:
        from scipy import sparse

        counts, values = np.diff(rows.indptr), rows.data.astype(np.float64)
        owners, empty = np.arange(len(counts)).repeat(counts), np.flatnonzero(counts == 0)
        values /= np.sqrt(np.bincount(owners, values * values, len(counts)))[owners]
        values = np.insert(values, rows.indptr[empty], 1.0)
        columns = np.insert(rows.indices, rows.indptr[empty], rows.shape[1])
        starts = np.r_[0, np.cumsum(np.maximum(counts, 1))]
        return sparse.csr_array((values, columns, starts), (len(counts), rows.shape[1] + 1))


@dataclass(frozen=True)
class SparseMetric(Metric):
    def prepare(self, queries: Any) -> tuple[Csr, Any, Floats]:
        from scipy import sparse

        values = sparse.csr_array(
            queries if sparse.issparse(queries) else np.asarray(queries, float)
        )
        values = values.astype(np.float64)
        slack = self.gauge.estimator.floor
        if self.embedding.moves_rows():  # as for dense rows, with the longest row as the width
            slack += 128 * (self.gauge.estimator.error + np.diff(values.indptr).max() * EPSILON)
        return as_csr(values), self.embedding(values), np.full(values.shape[0], 2 * slack)
