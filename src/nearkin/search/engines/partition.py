"""Reorder points so that near ones lie together: the shape of both trees.

Points are held one axis to a line. They are dealt into `buckets`, which are then split in place,
again and again, at the mean of their widest axis. Bounds are later drawn tightly around whatever
each part holds, so a poor split costs time but never an answer. The result is recorded without
nodes, as the depth of each cut::

    position  0 ........ 30 ........ 58 ........ 80 ........ 107
    cuts                  2           1           2
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.parallel import block_slices, run_tasks
from nearkin.search.engines.buckets import MOST_LEVELS, SAMPLED_FOR_A_BUCKET, deal, draw_top
from nearkin.search.engines.panels import PANEL
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import bits, convert, lane_sum, splat
from nearkin.search.runtime.memory import aligned_empty, load, read, write
from nearkin.search.runtime.scalars import count_bits
from nearkin.search.stored import BLOCK_VALUES, scattered

Integers = NDArray[np.int32]
Part = tuple[int, int, int]  # start, stop, depth

_EVEN_FROM = 96  # parts this deep are simply halved, which bounds the depth
DEEPEST = _EVEN_FROM + 32
_STEP = 8
_SAMPLED_STEPS = 16
_SWAPS = 256  # misplaced points are listed and exchanged this many at a time
_TASK_VALUES = 1 << 18
_BUCKET_VALUES, _LEAST_BUCKET = 1 << 16, 1024  # a bucket is then split within a core's cache

# For each 8-bit mask, the places of its set bits.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: ~mask >> bit & 1) for mask in range(256)], np.int32
)


class Partition(NamedTuple):
    points: NDArray[Any]  # axes x positions, padded so that a panel can start anywhere
    order: Integers  # which input row is at each position
    cuts: NDArray[np.uint8]  # 0, or the depth of the cut just before each position


def partition(
    table: NDArray[Any],
    embed: Callable[[NDArray[Any]], NDArray[Any]],
    dtype: np.dtype[Any],
    leaf_size: int,
    threads: int,
) -> Partition:
    """Split the embedded rows of `table` until no part holds more than `leaf_size`."""
    count, axes = len(table), embed(table[:1]).shape[1]
    # An odd number of half panels keeps the axes from sharing cache sets.
    points = aligned_empty((axes, (count // PANEL + 2) * PANEL + PANEL // 2), dtype)
    points[:, count:] = 0
    result = Partition(points, np.empty(count, np.int32), np.zeros(count, np.uint8))

    parts = _filled(result, table, embed, threads)
    # Large parts are split once per task, and so soon give every thread work.
    whole_task = max(_TASK_VALUES // axes, leaf_size)

    def split(part: Part) -> list[Part]:
        start, stop, depth = part
        pending, misplaced = np.empty((DEEPEST, 3), np.int64), np.empty((2, 2 * _SWAPS), np.int32)
        once = stop - start > whole_task
        middle = _split_down(result, *part, leaf_size, once, pending, misplaced)
        return [(start, middle, depth + 1), (middle, stop, depth + 1)] if once else []

    while parts:
        parts.sort(key=lambda part: part[0] - part[1])
        parts = [half for halves in run_tasks(split, parts, threads) for half in halves]
    return result


def _filled(result: Partition, table: NDArray[Any], embed: Any, threads: int) -> list[Part]:
    """Copy the points in, and return the parts that they then form."""
    count, (axes, _), dtype = len(table), result.points.shape, result.points.dtype
    buckets = min(count * axes // _BUCKET_VALUES, count // _LEAST_BUCKET)
    levels = min(buckets.bit_length(), MOST_LEVELS)
    if levels == 0:
        result.points[:, :count], result.order[:] = embed(table).T, np.arange(count)
        return [(0, count, 1)]

    def embedded(rows: Any) -> NDArray[Any]:
        return np.require(embed(table[rows]), dtype, "A")

    top = draw_top(embedded(scattered(count, SAMPLED_FOR_A_BUCKET << levels)), levels)
    blocks = block_slices(
        count, max(min(count // (2 * threads), 4 * BLOCK_VALUES // axes), _LEAST_BUCKET)
    )
    sizes = deal(run_tasks(embedded, blocks, threads), top, result.points, result.order, threads)
    used, stops = np.flatnonzero(sizes).tolist(), np.cumsum(sizes).tolist()
    for before, after in itertools.pairwise(used):  # the first bit in which they differ
        result.cuts[stops[before]] = levels + 1 - (before ^ after).bit_length()
    return [(stops[bucket] - int(sizes[bucket]), stops[bucket], levels + 1) for bucket in used]


@inline
def _widest_axis(points: NDArray[Any], start: int, stop: int) -> tuple[int, float]:
    """Return the axis with the greatest variance in a sample, and the sample's mean on it."""
    stride = max(_STEP, (stop - start) // _SAMPLED_STEPS)
    sampled = ((stop - start - _STEP) // stride + 1) * _STEP
    widest, mean, greatest = 0, 0.0, -1.0
    for axis in range(len(points)):
        line = axis * points.shape[1]
        origin = np.float64(read(points, line + start))
        sums = squares = splat(0.0, _STEP)
        for at in range(line + start, line + stop - _STEP + 1, stride):
            offsets = convert(load(points, at, _STEP), np.float64) - origin
            sums += offsets
            squares += offsets * offsets
        shift = lane_sum(sums) / sampled
        variance = lane_sum(squares) / sampled - shift * shift
        wider = variance > greatest
        widest, mean = (axis, origin + shift) if wider else (widest, mean)
        greatest = max(greatest, variance)
    return widest, mean


@inline
def _count_below(line: NDArray[Any], start: int, stop: int, pivot: float) -> int:
    below = 0
    for at in range(start, stop, PANEL):
        real = (1 << min(stop - at, PANEL)) - 1
        below += count_bits(bits(load(line, at, PANEL) < pivot) & real)
    return below


@inline
def _choose_pivot(line: NDArray[Any], start: int, stop: int, mean: float) -> tuple[float, int]:
    """Return a pivot and how many points are below it: the mean, unless a long tail skews it."""
    size, pivot, below, candidate = stop - start, mean, 0, mean
    for attempt in range(1, 8):
        count = _count_below(line, start, stop, candidate)
        if min(count, size - count) > min(below, size - below):
            pivot, below = candidate, count
        if min(below, size - below) > size >> 3:
            break
        candidate = np.float64(read(line, start + size * attempt // 8))
    return pivot, below


@inline
def _list_misplaced(
    line: NDArray[Any], at: int, stop: int, pivot: float, flip: int, listed: Integers, count: int
) -> tuple[int, int]:
    """Add the positions from `at` that are below the pivot (or not, if `flip` is 255)."""
    while at < stop and count < _SWAPS:
        mask = (bits(load(line, at, _STEP) < pivot) ^ flip) & ((1 << min(stop - at, _STEP)) - 1)
        write(listed, count, load(_SET_BITS, mask * _STEP, _STEP) + at)
        count += count_bits(mask)
        at += _STEP
    return at, count


@inline
def _swap_all(line: NDArray[Any], left: Integers, right: Integers, count: int) -> None:
    for pair in range(count):
        first, second = read(left, pair), read(right, pair)
        value = read(line, first)
        write(line, first, read(line, second))
        write(line, second, value)


@inline
def _split(result: Partition, start: int, stop: int, misplaced: Integers) -> int:
    """Move the points below a pivot to the front, and return where they end."""
    axis, mean = _widest_axis(result.points, start, stop)
    line = result.points[axis]
    pivot, below = _choose_pivot(line, start, stop, mean)
    if below == 0:
        return (start + stop) // 2
    middle, left, right = start + below, misplaced[0], misplaced[1]
    left_at, right_at, left_count, right_count = start, middle, 0, 0
    while left_at < middle or left_count > 0:
        left_at, left_count = _list_misplaced(line, left_at, middle, pivot, 255, left, left_count)
        right_at, right_count = _list_misplaced(line, right_at, stop, pivot, 0, right, right_count)
        pairs = min(left_count, right_count)
        for moved in range(len(result.points)):
            _swap_all(result.points[moved], left, right, pairs)
        _swap_all(result.order, left, right, pairs)
        write(left, 0, load(left, pairs, _STEP))  # fewer than 8 are left over
        write(right, 0, load(right, pairs, _STEP))
        left_count, right_count = left_count - pairs, right_count - pairs
    return middle


@kernel
def _split_down(
    result: Partition,
    start: int,
    stop: int,
    depth: int,
    leaf_size: int,
    once: bool,
    pending: NDArray[np.int64],
    misplaced: Integers,
) -> int:
    """Split a part down to leaves; or only once, and return where."""
    waiting = 0
    while True:
        if stop - start > leaf_size:
            even = depth >= _EVEN_FROM
            middle = (start + stop) // 2 if even else _split(result, start, stop, misplaced)
            result.cuts[middle] = depth
            if once:
                return middle
            pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = middle, stop, depth + 1
            waiting, stop, depth = waiting + 1, middle, depth + 1
        elif waiting > 0:
            waiting -= 1
            start, stop, depth = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
        else:
            return stop
