"""Sort a query's candidates by their exact distances, and write its results.

One variant serves every engine and metric.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Integers, Longs
from nearkin.kernels.arguments import Results
from nearkin.kernels.exact import REFINED_AT_ONCE, Positions, next_positions
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.simd import call_kernel, convert, gather, read, store
from nearkin.kernels.sorting import heap_replace, sort_results
from nearkin.kernels.tombstones import Tombstones, first_live, hides_any


class Ranking(NamedTuple):
    measure: BoundKernel  # `exact.measure`, which fills `distances`
    entries: Integers  # of the candidate lists
    rows: Integers  # the row number at each position
    next_duplicate: Integers  # by row number: the next identical row, or -1; or empty
    tombstones: Tombstones
    distances: Floats  # working space, as is the next
    labels: Longs  # a row number in the upper 32 bits, and its position in the lower
    radii: Floats  # by query, as is the next; or empty
    destinations: Longs


@kernel
def rank_candidates(
    ranking: Ranking, results: Results, query: int, start: int, count: int, is_final: int
) -> int:
    """Sort the `count` positions listed from `start` on, and return where the first now is."""
    call_kernel(ranking.measure, query, start, count)
    positions = Positions(ranking.entries, start, count)
    for first in range(0, count, REFINED_AT_ONCE):
        chosen = next_positions(positions, first)
        rows = convert(gather(ranking.rows, chosen, 0), np.int64)
        store(ranking.labels, first, (rows << 32) | chosen)
    if len(ranking.next_duplicate) and hides_any(ranking.tombstones):
        for at in range(count):
            position = read(ranking.entries, start + at)
            row = _first_live(ranking, read(ranking.rows, position))
            store(ranking.labels, at, (row << 32) | position)
    nearest = sort_results(ranking.distances, ranking.labels, count)
    if is_final:
        radius = read(ranking.radii, query) if len(ranking.radii) else np.inf
        _write_results(ranking, nearest, count, radius, results, read(ranking.destinations, query))
    return nearest


@inline
def _first_live(ranking: Ranking, row: int) -> int:
    return first_live(ranking.tombstones, ranking.next_duplicate, row)


@inline
def _write_results(
    ranking: Ranking, start: int, count: int, radius: float, results: Results, destination: int
) -> None:
    """Copy the sorted rows out. A row with duplicates gives way to its next one, in a heap."""
    distances, labels = ranking.distances, ranking.labels
    k = results.rows.shape[1]
    written = 0
    while count > 0 and written < k and read(distances, start) <= radius:
        distance, row = read(distances, start), read(labels, start) >> 32
        store(results.distances, destination * k + written, distance)
        store(results.rows, destination * k + written, row)
        written += 1
        if len(ranking.next_duplicate) == 0:
            start += 1
            count -= 1
            continue
        label = _first_live(ranking, read(ranking.next_duplicate, row)) << 32
        if label < 0:
            count -= 1
            distance, label = read(distances, start + count), read(labels, start + count)
        heap_replace(distances, labels, start, count, distance, label)
    end_answer(results, destination, written)


@inline
def end_answer(results: Results, destination: int, written: int) -> None:
    """Record how many rows a query found, or else pad its answer."""
    k = results.rows.shape[1]
    if len(results.counts):
        store(results.counts, destination, written)
        return
    for place in range(destination * k + written, (destination + 1) * k):
        store(results.distances, place, np.inf)
        store(results.rows, place, -1)
