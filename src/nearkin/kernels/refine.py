"""Start and finish a query: refine its candidates with exact distances, and write its results."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Longs
from nearkin.kernels import candidates, simd
from nearkin.kernels.arguments import QueryBlock, Refiner, Results
from nearkin.kernels.candidates import Candidates
from nearkin.kernels.distances import Formula, exact_distances
from nearkin.kernels.error_bounds import threshold_for_distance
from nearkin.kernels.panels import Panel
from nearkin.kernels.registry import inline, method, subroutine
from nearkin.kernels.simd import Vector, convert, gather, read, store
from nearkin.kernels.sorting import heap_replace, sort_results
from nearkin.kernels.sparse_distances import SparseRow, sparse_distance

REFINED_AT_ONCE = 8  # few are refined, so a wider panel would mostly hold padding

_CACHE_LINE_VALUES = 16  # at most
_PREFETCHED_VALUES = 256  # beyond this many, the processor sees the pattern by itself
_POSITION_BITS = 2**31 - 1

_compute_distances = method("compute_distances")


class _Positions(NamedTuple):
    """The `size` positions from `start` on. A whole vector can be read from any of them."""

    entries: Integers
    start: int
    size: int


@inline
def _next_positions(positions: _Positions, first: int) -> Vector:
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

    def compute_distances(
        self, formula: Formula, queries: Floats, query: int, positions: _Positions, work: Any
    ) -> None:
        """Copy each eight rows into a panel, by transposing squares where rows are contiguous."""
        distances, panel = work
        lanes = REFINED_AT_ONCE
        in_squares = self.columns // lanes * lanes if self.column_step == 1 else 0
        for first in range(0, positions.size, lanes):
            if in_squares:
                for ahead in range(first + lanes, min(first + 2 * lanes, positions.size)):
                    start = read(positions.entries, positions.start + ahead) * self.row_step
                    for at in range(0, min(self.columns, _PREFETCHED_VALUES), _CACHE_LINE_VALUES):
                        simd.prefetch(self.values, start + at)
            starts = _next_positions(positions, first) * self.row_step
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
        self, formula: Formula, queries: Any, query: int, positions: _Positions, work: Any
    ) -> None:
        distances, _ = work
        for at in range(positions.size):
            row = _sparse_row(self, read(positions.entries, positions.start + at))
            store(distances, at, sparse_distance(formula, row, _sparse_row(queries, query)))


@inline
def _sparse_row(rows: SparseRows, row: int) -> SparseRow:
    return SparseRow(rows.columns, rows.values, rows.starts[row], rows.starts[row + 1])


@inline
def start_query(
    lists: Candidates, slot: int, formula: Formula, queries: QueryBlock, query: int
) -> None:
    """Give a query an empty list, with the threshold that its radius allows."""
    error = read(queries.absolute_errors, query)
    threshold = np.inf
    if len(queries.radii):
        threshold = threshold_for_distance(lists.bounds, formula, read(queries.radii, query), error)
    candidates.reset(lists, slot, query, threshold, error)


@subroutine
def _sort_exactly(
    refiner: Refiner, rows: Integers, query_values: Any, query: int, positions: _Positions
) -> int:
    """Put the rows' distances and labels in order, and return where they start.

    A label keeps the position in its lower 32 bits.
    """
    work = refiner.distances, refiner.panel
    _compute_distances(refiner.stored, refiner.formula, query_values, query, positions, work)
    for first in range(0, positions.size, REFINED_AT_ONCE):
        chosen = _next_positions(positions, first)
        store(refiner.labels, first, (convert(gather(rows, chosen, 0), np.int64) << 32) | chosen)
    return sort_results(refiner.distances, refiner.labels, positions.size)


@inline
def _refine(lists: Candidates, slot: int, refiner: Refiner, query_values: Any) -> int:
    state = lists.states[slot]
    state.refined += state.count
    start = candidates.field_start(lists.entries, slot, candidates.POSITION)
    positions = _Positions(lists.entries, start, state.count)
    return _sort_exactly(refiner, lists.rows, query_values, state.query, positions)


@subroutine
def resolve_near_ties(lists: Candidates, slot: int, refiner: Refiner, query_values: Any) -> None:
    """Cut a crowded list down to k rows, by their exact distances."""
    state = lists.states[slot]
    start = _refine(lists, slot, refiner, query_values)
    upper, error = np.inf, state.absolute_error
    for rank in range(lists.k):
        distance = refiner.distances[start + rank]
        upper = threshold_for_distance(lists.bounds, refiner.formula, distance, error)
        position = refiner.labels[start + rank] & _POSITION_BITS
        candidates.set_entry(lists.entries, slot, rank, 0, candidates.key_of(upper) + 1, position)
    state.count = lists.k
    state.threshold = min(state.threshold, upper)


@inline
def finish_query(
    lists: Candidates, slot: int, refiner: Refiner, queries: QueryBlock, results: Results
) -> None:
    """Refine what is left of the list, and write the query's results."""
    candidates.prune(lists, slot)
    start = _refine(lists, slot, refiner, queries.values)
    state = lists.states[slot]
    radius = read(queries.radii, state.query) if len(queries.radii) else np.inf
    destination = read(queries.destinations, state.query)
    _write_results(refiner, start, state.count, radius, results, destination)


@inline
def _write_results(
    refiner: Refiner, start: int, count: int, radius: float, results: Results, destination: int
) -> None:
    """Copy the sorted rows out. A row with duplicates gives way to its next one, in a heap."""
    distances, labels = refiner.distances, refiner.labels
    k = results.rows.shape[1]
    written = 0
    while count > 0 and written < k and read(distances, start) <= radius:
        distance, row = read(distances, start), read(labels, start) >> 32
        store(results.distances, destination * k + written, distance)
        store(results.rows, destination * k + written, row)
        written += 1
        if len(refiner.next_duplicate) == 0:
            start += 1
            count -= 1
            continue
        label: Any = np.int64(read(refiner.next_duplicate, row)) << 32
        if label < 0:
            count -= 1
            distance, label = read(distances, start + count), read(labels, start + count)
        heap_replace(distances, labels, start, count, distance, label)
    if len(results.counts):
        store(results.counts, destination, written)
        return
    for place in range(destination * k + written, (destination + 1) * k):
        store(results.distances, place, np.inf)
        store(results.rows, place, -1)
