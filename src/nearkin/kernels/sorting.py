"""Sort results by the tie rule: by distance, then by row.

A *label* holds a row number in its upper 32 bits, so labels compare as rows do.
"""

from typing import Any

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.kernels import simd
from nearkin.kernels.registry import inline
from nearkin.kernels.simd import load, movemask, popcount, read, select, store, where

RUN = 16  # results that are ranked against each other at once, in a vector
_LAST_LABEL = 2**63 - 1


@inline
def precedes(distance: Any, label: Any, other_distance: float, other_label: int) -> Any:
    """Apply the tie rule, to one result or to a vector of them."""
    return (distance < other_distance) | ((distance == other_distance) & (label < other_label))


@inline
def sort_results(distances: Floats, labels: Longs, count: int) -> int:
    """Sort the first `count` results, and return where they now start.

    This is a merge sort between the two halves of each array, which need `RUN` spare places.
    Short runs are made by a rank sort, which counts how many results precede each. A NaN, which
    only a damaged file can bring, leaves some places with the labels that they held before.
    """
    source, target = len(distances) // 2, 0
    for start in range(0, count, RUN):
        size = min(RUN, count - start)
        real = simd.lane_indices(np.int64, RUN) < size
        run_distances = where(real, load(distances, start, RUN), np.inf)
        rank_sum = 0
        for at in range(start, start + size):
            rank = popcount(movemask(run_distances < read(distances, at)))
            _move(distances, labels, at, source + start + rank)
            rank_sum += rank
        if 2 * rank_sum == size * (size - 1):  # so no two distances were equal
            continue
        run_labels = where(real, load(labels, start, RUN), _LAST_LABEL)
        for at in range(start, start + size):
            ahead = precedes(run_distances, run_labels, read(distances, at), read(labels, at))
            _move(distances, labels, at, source + start + popcount(movemask(ahead)))
    width = RUN
    while width < count:
        for start in range(0, count, 2 * width):
            middle = source + min(start + width, count)
            stop = source + min(start + 2 * width, count)
            _merge(distances, labels, source + start, middle, stop, target + start)
        source, target = target, source
        width *= 2
    return source


@inline
def _is_ahead(distances: Floats, labels: Longs, one: int, other: int) -> bool:
    distance, label = read(distances, one), read(labels, one)
    return precedes(distance, label, read(distances, other), read(labels, other))


@inline
def _move(distances: Floats, labels: Longs, source: int, target: int) -> None:
    store(distances, target, read(distances, source))
    store(labels, target, read(labels, source))


@inline
def _merge(distances: Floats, labels: Longs, left: int, right: int, stop: int, out: int) -> None:
    """Merge two runs without branches. The second is no longer than the first.

    Working from both ends gives the processor two independent chains, and neither run can give
    out in that many steps. `ahead` counts as 1 where the right run's result precedes the left's.
    """
    left_end, right_end, out_end = right - 1, stop - 1, out + stop - left - 1
    for _ in range(stop - right):
        ahead = _is_ahead(distances, labels, right, left)
        _move(distances, labels, select(ahead, right, left), out)
        left, right, out = left + 1 - ahead, right + ahead, out + 1
        ahead = _is_ahead(distances, labels, right_end, left_end)
        _move(distances, labels, select(ahead, left_end, right_end), out_end)
        left_end, right_end, out_end = left_end - ahead, right_end - 1 + ahead, out_end - 1
    for at in range(out, out_end + 1):
        ahead = (left > left_end) | _is_ahead(distances, labels, right, left)
        ahead &= right <= right_end
        _move(distances, labels, select(ahead, right, left), at)
        left, right = left + 1 - ahead, right + ahead


@inline
def heap_replace(
    distances: Floats, labels: Longs, start: int, count: int, distance: float, label: int
) -> None:
    """Replace the first of `count` results, kept as a binary heap. Sorted results are one."""
    parent, stop = start, start + count
    while 2 * parent - start + 1 < stop:
        child = 2 * parent - start + 1
        if child + 1 < stop and _is_ahead(distances, labels, child + 1, child):
            child += 1
        if precedes(distance, label, distances[child], labels[child]):
            break
        _move(distances, labels, child, parent)
        parent = child
    distances[parent], labels[parent] = distance, label
