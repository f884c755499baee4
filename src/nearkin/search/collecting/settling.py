"""Measure shortlisted rows exactly, and write the answer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import GROUP, Batch, Floats, Shortlists
from nearkin.search.collecting.ordering import replace_first, sort_results
from nearkin.search.metrics.formulas import measure
from nearkin.search.metrics.groups import Panel
from nearkin.search.metrics.sparse import measure_sparse
from nearkin.search.runtime.compiling import by_class, inline, subroutine
from nearkin.search.runtime.lanes import Lanes, convert, lane_numbers, splat, where
from nearkin.search.runtime.memory import gather, gather_square, load, prefetch, read, write
from nearkin.search.stored import SparseStored, Stored

_LINE = 16  # values in a cache line, at most
_FETCHED = 256  # beyond this many values, the processor sees the pattern by itself


@inline
def _group_at(positions: NDArray[np.int32], first: int) -> Lanes:
    """Return the next eight positions, repeating one if there are fewer."""
    real = lane_numbers(np.int64, GROUP) < len(positions) - first
    return where(real, convert(load(positions, first, GROUP), np.int64), read(positions, first))


def _measure_dense(
    formula: Any, stored: Stored, queries: Floats, query: int, positions: Any, lists: Shortlists
) -> None:
    """Copy each eight rows into a panel, and measure that."""
    turned = stored.columns // GROUP * GROUP if stored.column_step == 1 else 0
    for first in range(0, len(positions), GROUP):
        if turned:
            for position in positions[first + GROUP : first + 2 * GROUP]:
                for column in range(0, min(stored.columns, _FETCHED), _LINE):
                    prefetch(stored.values, position * stored.row_step + column)
        starts, real = _group_at(positions, first) * stored.row_step, len(positions) - first
        for column in range(0, turned, GROUP):
            write(lists.panel, column * GROUP, gather_square(stored.values, starts, column))
        for column in range(turned, stored.columns):
            values = gather(stored.values, starts, column * stored.column_step)
            write(lists.panel, column * GROUP, values)
        group = Panel(lists.panel, 0, GROUP, min(real, GROUP), splat(0.0, GROUP))
        write(lists.distances, first, measure(formula, group, queries[query]))


def _measure_sparse(
    formula: Any, stored: SparseStored, queries: Any, query: int, positions: Any, lists: Shortlists
) -> None:
    measure_sparse(formula, stored, queries, query, positions, lists.distances)


_measure_all = by_class(1, {Stored: _measure_dense, SparseStored: _measure_sparse})


@subroutine
def settle(
    formula: Any,
    stored: Stored | SparseStored,
    queries: Any,
    query: int,
    positions: NDArray[np.int32],
    lists: Shortlists,
) -> int:
    """Measure and sort the rows at `positions`, and return where the results start.

    A label keeps the position in its lower 32 bits.
    """
    _measure_all(formula, stored, queries, query, positions, lists)
    distances, labels = lists.distances, lists.labels
    for first in range(0, len(positions), GROUP):
        chosen = _group_at(positions, first)
        write(labels, first, (convert(gather(stored.rows, chosen, 0), np.int64) << 32) | chosen)
    return sort_results(distances, labels, len(positions))


@inline
def write_answer(batch: Batch, query: int, start: int, count: int) -> None:
    """Copy the sorted results out, each merged row as all of its twins."""
    queries, found, twins = batch.queries, batch.found, batch.stored.twins
    distances, labels = batch.lists.distances, batch.lists.labels
    radius = read(queries.radii, query) if len(queries.radii) else np.inf
    own_row = read(queries.own_rows, query) if len(queries.own_rows) else -1
    line, k = read(queries.lines, query), found.rows.shape[1]
    written = 0
    while count > 0 and written < k and read(distances, start) <= radius:
        distance, row = read(distances, start), read(labels, start) >> 32
        write(found.distances, line * k + written, distance)
        write(found.rows, line * k + written, row)
        written += row != own_row
        if len(twins) == 0:
            start, count = start + 1, count - 1
            continue
        label = np.int64(read(twins, row)) << 32
        if label < 0:
            count -= 1
            distance, label = read(distances, start + count), read(labels, start + count)
        replace_first(distances, labels, start, count, distance, label)
    if len(found.counts):
        write(found.counts, line, written)
