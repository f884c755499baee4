"""The k nearest rows so far, for scans that know exact distances and so need no candidates.

Each query has a binary heap with its farthest row on top. Distances and rows are kept negated,
which makes that the first by the tie rule.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.kernels.arguments import Results
from nearkin.kernels.ranking import end_answer
from nearkin.kernels.registry import inline, kernel, subroutine
from nearkin.kernels.simd import read, store
from nearkin.kernels.sorting import RUN, heap_replace, precedes, sort_results


class Heaps(NamedTuple):
    k: int
    distances: Floats  # queries x room to sort, as is the next
    rows: Longs
    sizes: Longs  # by query, as are the rest
    starts: Longs  # where the heap lies, once it is full
    limits: Floats  # the farthest that a row may be: the radius, and then the k-th distance
    radii: Floats  # or empty
    destinations: Longs

    @classmethod
    def empty(cls, k: int, radii: Floats, destinations: Longs) -> "Heaps":
        count = len(destinations)
        shape = count, 2 * (k + RUN)
        sizes, starts = np.empty((2, count), np.int64)
        work = np.empty(shape), np.zeros(shape, np.int64), sizes, starts, np.empty(count)
        return cls(k, *work, radii.copy(), destinations)


@inline
def start_heaps(heaps: Heaps) -> None:
    for query in range(len(heaps.sizes)):
        heaps.sizes[query] = heaps.starts[query] = 0
        heaps.limits[query] = heaps.radii[query] if len(heaps.radii) else np.inf


@subroutine
def _sort(distances: Floats, rows: Longs, count: int) -> int:
    return sort_results(distances, rows, count)


@inline
def offer(heaps: Heaps, query: int, distance: float, row: int) -> None:
    """Keep a row if it is among the nearest so far."""
    distances, rows, size = heaps.distances[query], heaps.rows[query], heaps.sizes[query]
    if size == heaps.k:
        top = heaps.starts[query]
        if precedes(distances[top], rows[top], -distance, -row):
            heap_replace(distances, rows, top, size, -distance, -row)
            heaps.limits[query] = -distances[top]
    elif distance <= heaps.limits[query]:
        distances[size], rows[size] = -distance, -row
        heaps.sizes[query] = size + 1
        if size + 1 == heaps.k:
            heaps.starts[query] = _sort(distances, rows, size + 1)
            heaps.limits[query] = -distances[heaps.starts[query]]


@inline
def finish_heaps(heaps: Heaps, results: Results) -> None:
    for query in range(len(heaps.sizes)):
        distances, rows, size = heaps.distances[query], heaps.rows[query], heaps.sizes[query]
        start, destination = heaps.starts[query], heaps.destinations[query]
        for at in range(size):
            distances[at], rows[at] = -distances[start + at], -rows[start + at]
        start = _sort(distances, rows, size)
        for at in range(size):
            results.distances[destination, at] = distances[start + at]
            results.rows[destination, at] = rows[start + at]
        end_answer(results, destination, size)


@kernel
def merge_later(distances: Floats, ids: Longs, later_distances: Floats, later_ids: Longs) -> None:
    """Merge into sorted, padded results those from rows that came later, and so lose ties."""
    k, later_k = ids.shape[1], later_ids.shape[1]
    for query in range(len(ids)):
        first, later_first = query * k, query * later_k
        kept = taken = 0
        while kept + taken < k and taken < later_k and read(later_ids, later_first + taken) >= 0:
            is_nearer = read(later_distances, later_first + taken) < read(distances, first + kept)
            if is_nearer or read(ids, first + kept) < 0:
                taken += 1
            else:
                kept += 1
        kept = k - taken
        while taken:  # from the back, so that nothing is overwritten before it is moved
            place, distance = (
                first + kept + taken - 1,
                read(later_distances, later_first + taken - 1),
            )
            last = first + kept - 1
            if kept and (distance < read(distances, last) or read(ids, last) < 0):
                kept -= 1
                store(distances, place, read(distances, last))
                store(ids, place, read(ids, last))
            else:
                taken -= 1
                store(distances, place, distance)
                store(ids, place, read(later_ids, later_first + taken))
