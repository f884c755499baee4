"""Measure shortlisted rows exactly, and write the answer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Batch, Floats, Longs
from nearkin.search.collecting.ordering import replace_first, sort_results
from nearkin.search.metrics.formulas import GROUP, Group, measure
from nearkin.search.runtime.compiling import inline, subroutine
from nearkin.search.runtime.lanes import convert, lane_numbers, where
from nearkin.search.runtime.memory import gather, load, prefetch, read, write
from nearkin.search.stored import Stored

_LINE = 16  # values in a cache line, at most
_FETCHED = 256  # beyond this many values, the processor sees the pattern by itself


@inline
def _fetch_rows(stored: Stored, positions: NDArray[np.int32]) -> None:
    for position in positions:
        for column in range(0, min(stored.columns, _FETCHED), _LINE):
            prefetch(stored.values, position * stored.row_step + column)


@subroutine
def settle(
    formula: Any,
    stored: Stored,
    query: Floats,
    positions: NDArray[np.int32],
    distances: Floats,
    labels: Longs,
) -> int:
    """Measure and sort the rows at `positions`, and return where the results start.

    A label keeps the position in its lower 32 bits.
    """
    for first in range(0, len(positions), GROUP):
        if stored.column_step == 1:
            _fetch_rows(stored, positions[first + GROUP : first + 2 * GROUP])
        real = lane_numbers(np.int64, GROUP) < len(positions) - first
        chosen = convert(load(positions, first, GROUP), np.int64)
        chosen = where(real, chosen, read(positions, first))
        group = Group(stored.values, chosen * stored.row_step, stored.column_step)
        write(distances, first, measure(formula, group, query))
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
