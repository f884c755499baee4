"""Compute the exact distances from a query to a few stored rows, wherever those lie.

This is the only search kernel with a variant for each formula and kind of stored row.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Longs
from nearkin.kernels import simd
from nearkin.kernels.distances import Formula, exact_distances
from nearkin.kernels.panels import Panel
from nearkin.kernels.registry import inline, kernel, method
from nearkin.kernels.simd import Vector, convert, gather, read, store
from nearkin.kernels.sparse_distances import SparseRow, sparse_distance

REFINED_AT_ONCE = 8  # few are refined, so a wider panel would mostly hold padding
VALUES_AT_ONCE = 16

_CACHE_LINE_VALUES = 16  # at most
_PREFETCHED_VALUES = 256  # beyond this many, the processor sees the pattern by itself

_compute_distances = method("compute_distances")
# For dense rows that lie one after another.
# (rows, offset, count) -> the values from there on as floats, with zeros after the first `count`
load_values = method("load_values")
prefetch_row = method("prefetch_row")  # (rows, position)


class Positions(NamedTuple):
    """The `size` positions from `start` on. A whole vector can be read from any of them."""

    entries: Integers
    start: int
    size: int


@inline
def next_positions(positions: Positions, first: int) -> Vector:
    """Return the eight positions from number `first`, repeating that one if there are fewer."""
    at = positions.start + first
    real = simd.lane_indices(np.int64, REFINED_AT_ONCE) < positions.size - first
    loaded = convert(simd.load(positions.entries, at, REFINED_AT_ONCE), np.int64)
    return simd.where(real, loaded, read(positions.entries, at))


class DenseRows(NamedTuple):
    """Position `p`, column `c` is at `p * row_step + c * column_step` in the flat `values`."""

    values: Array
    row_step: int
    column_step: int
    columns: int

    def load_values(self, offset: int, count: int) -> Vector:
        if count >= VALUES_AT_ONCE:
            return simd.load(self.values, offset, VALUES_AT_ONCE)
        real = simd.lane_indices(np.int32, VALUES_AT_ONCE) < count
        return simd.masked_load(self.values, offset, real)

    def prefetch_row(self, position: int) -> None:
        for at in range(0, min(self.columns, _PREFETCHED_VALUES), _CACHE_LINE_VALUES):
            simd.prefetch(self.values, position * self.row_step + at)

    def compute_distances(
        self, formula: Formula, queries: Floats, query: int, positions: Positions, work: Any
    ) -> None:
        """Copy each eight rows into a panel, by transposing squares where rows are contiguous."""
        distances, panel = work
        lanes = REFINED_AT_ONCE
        in_squares = self.columns // lanes * lanes if self.column_step == 1 else 0
        for first in range(0, positions.size, lanes):
            if in_squares:
                for ahead in range(first + lanes, min(first + 2 * lanes, positions.size)):
                    prefetch_row(self, read(positions.entries, positions.start + ahead))
            starts = next_positions(positions, first) * self.row_step
            for column in range(0, in_squares, lanes):
                store(panel, column * lanes, simd.gather_transposed(self.values, starts, column))
            for column in range(in_squares, self.columns):
                store(panel, column * lanes, gather(self.values, starts, column * self.column_step))
            size = min(positions.size - first, lanes)
            rows = Panel(panel, 0, lanes, size, simd.splat(0.0, REFINED_AT_ONCE))
            store(distances, first, exact_distances(formula, rows, queries[query]))


class SparseRows(NamedTuple):
    """A CSR matrix, with each row's columns in order."""

    starts: Longs
    columns: Integers
    values: Array  # with one spare, so that a merge may read just past the last row

    def compute_distances(
        self, formula: Formula, queries: Any, query: int, positions: Positions, work: Any
    ) -> None:
        distances, _ = work
        for at in range(positions.size):
            row = _sparse_row(self, read(positions.entries, positions.start + at))
            store(distances, at, sparse_distance(formula, row, _sparse_row(queries, query)))


@inline
def _sparse_row(rows: SparseRows, row: int) -> SparseRow:
    return SparseRow(rows.columns, rows.values, rows.starts[row], rows.starts[row + 1])


@kernel
def measure(
    formula: Formula,
    stored: Any,
    queries: Any,
    entries: Integers,
    work: tuple[Floats, Array],
    query: int,
    start: int,
    size: int,
) -> None:
    """Put the distances to the positions that `entries` lists from `start` on into `work[0]`."""
    _compute_distances(stored, formula, queries, query, Positions(entries, start, size), work)
