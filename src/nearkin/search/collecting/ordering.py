"""The one tie rule: results go by distance, then by row.

A *label* holds a row number in its upper 32 bits, so labels compare as rows do.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search.runtime.compiling import inline
from nearkin.search.runtime.lanes import bits, lane_numbers, where
from nearkin.search.runtime.memory import load, read, write
from nearkin.search.runtime.scalars import choose, count_bits

Floats = NDArray[np.float64]
Labels = NDArray[np.int64]

RUN = 16
_LAST_LABEL = 2**63 - 1


@inline
def precedes(distance: Any, label: Any, other_distance: float, other_label: int) -> Any:
    """Apply the tie rule, to one result or to Lanes of them."""
    return (distance < other_distance) | ((distance == other_distance) & (label < other_label))


@inline
def sort_results(distances: Floats, labels: Labels, count: int) -> int:
    """Sort the first `count` results, and return where they now start.

    This is a merge sort between the two halves of each array, which need `RUN` spare places.
    Short runs are made by counting how many results precede each.
    """
    source, target = len(distances) // 2, 0
    for start in range(0, count, RUN):
        size = min(RUN, count - start)
        real, ranks = lane_numbers(np.int64, RUN) < size, 0
        run_distances = where(real, load(distances, start, RUN), np.inf)
        for at in range(start, start + size):
            rank = count_bits(bits(run_distances < read(distances, at)))
            _move(distances, labels, at, source + start + rank)
            ranks += rank
        if 2 * ranks == size * (size - 1):  # so no two were equal
            continue
        run_labels = where(real, load(labels, start, RUN), _LAST_LABEL)
        for at in range(start, start + size):
            ahead = precedes(run_distances, run_labels, read(distances, at), read(labels, at))
            _move(distances, labels, at, source + start + count_bits(bits(ahead)))
    width = RUN
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            _merge(
                distances, labels, source + start, source + middle, source + stop, target + start
            )
        source, target, width = target, source, 2 * width
    return source


@inline
def _is_ahead(distances: Floats, labels: Labels, one: int, other: int) -> bool:
    return precedes(
        read(distances, one), read(labels, one), read(distances, other), read(labels, other)
    )


@inline
def _move(distances: Floats, labels: Labels, source: int, target: int) -> None:
    write(distances, target, read(distances, source))
    write(labels, target, read(labels, source))


@inline
def _merge(distances: Floats, labels: Labels, left: int, right: int, stop: int, out: int) -> None:
    """Merge two runs, the second no longer than the first.

    Working from both ends gives the processor two independent chains, and neither run can give
    out in that many steps.
    """
    left_end, right_end, out_end = right - 1, stop - 1, out + stop - left - 1
    for _ in range(stop - right):
        ahead = _is_ahead(distances, labels, right, left)
        _move(distances, labels, choose(ahead, right, left), out)
        left, right, out = left + 1 - ahead, right + ahead, out + 1
        ahead = _is_ahead(distances, labels, right_end, left_end)
        _move(distances, labels, choose(ahead, left_end, right_end), out_end)
        left_end, right_end, out_end = left_end - ahead, right_end - 1 + ahead, out_end - 1
    for at in range(out, out_end + 1):
        ahead = (right <= right_end) & (
            (left > left_end) | _is_ahead(distances, labels, right, left)
        )
        _move(distances, labels, choose(ahead, right, left), at)
        left, right = left + 1 - ahead, right + ahead


@inline
def replace_first(
    distances: Floats, labels: Labels, start: int, count: int, distance: float, label: int
) -> None:
    """Replace the first of `count` results, kept as a binary heap. Sorted results are one."""
    parent = start
    while True:
        child = 2 * parent - start + 1
        if child + 1 < start + count and precedes(
            distances[child + 1], labels[child + 1], distances[child], labels[child]
        ):
            child += 1
        if child >= start + count or precedes(distance, label, distances[child], labels[child]):
            break
        distances[parent], labels[parent] = distances[child], labels[child]
        parent = child
    distances[parent], labels[parent] = distance, label


def rank_parts(distances: Floats, rows: Labels, k: int) -> Labels:
    """Return the places of the first `k` in each line of results. Padding, as row -1, is last."""
    return np.lexsort((rows.view(np.uint64), distances))[:, :k]


def merge_parts(distances: Floats, rows: Labels, k: int) -> tuple[Floats, Labels]:
    """Keep the first `k` of each line of results, where a line joins several sorted parts."""
    order = rank_parts(distances, rows, k)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)


def rank_lines(lines: Labels, distances: Floats, rows: Labels) -> Labels:
    """Return the order of loose results: line by line, and within each by the tie rule."""
    return np.lexsort((rows, distances, lines))


def merge_lines(lines: Labels, distances: Floats, rows: Labels, count: int) -> tuple[Any, Any]:
    """Sort loose results into an array of distances, and one of rows, for each of `count` lines."""
    order = rank_lines(lines, distances, rows)
    return split_lines(np.bincount(lines, minlength=count), distances[order], rows[order])


def split_lines(counts: Labels, distances: Floats, rows: Labels) -> tuple[Any, Any]:
    """Cut flat results into arrays of arrays, which are views of them."""
    ends = np.cumsum(counts).tolist()
    pieces = list(map(slice, [0, *ends], ends))
    return (
        np.fromiter(map(distances.__getitem__, pieces), object, len(pieces)),
        np.fromiter(map(rows.__getitem__, pieces), object, len(pieces)),
    )
