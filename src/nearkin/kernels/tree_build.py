"""The loops that build both trees. `search/cpu/partition.py` shows how they fit together."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers, Longs
from nearkin.kernels import simd
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.simd import load, movemask, popcount, read, store

Part = tuple[int, int, int]  # start, stop, depth

FAN_OUT = 8  # children of a node, one to a SIMD lane
CLASSIFIED_AT_ONCE = 256  # points that go down a level together, so that none waits for itself
SWAPPED_AT_ONCE = 256  # misplaced points are listed and exchanged this many at a time
_HALVING_DEPTH = 96  # parts this deep are simply halved, which bounds the depth
MAX_DEPTH = _HALVING_DEPTH + 32
_LANES = 8
_SAMPLED_VECTORS = 16  # 128 points are enough to tell the widest axis
_PIVOT_ATTEMPTS = 8

# For each 8-bit mask, the places of its set bits.
_BITS = np.arange(256)[:, None] >> np.arange(8) & 1
_SET_BITS = np.argsort(-_BITS, kind="stable").astype(np.int32)


class Partition(NamedTuple):
    points: Array  # axes x positions, padded so that a panel can start anywhere
    order: Integers  # which input row is at each position
    cuts: Array  # 0, or the depth of the cut just before each position


class Splitters(NamedTuple):
    """The top of a tree as a heap: node `n` has the children `2n` and `2n + 1`."""

    levels: int
    axes: Longs  # by node
    pivots: Array


class PointBlock(NamedTuple):
    """Some points in any layout: point `n`, axis `a` is at `n * step + a * axis_step`."""

    values: Array
    step: int
    axis_step: int
    first_row: int
    buckets: Array  # by point
    cursors: Longs  # by bucket: how many points it gets, and then where they go


@kernel
def classify(block: PointBlock, splitters: Splitters, nodes: Longs) -> None:
    """Find each point's bucket, which is a node of the last level, and count each bucket's."""
    for start in range(0, len(block.buckets), CLASSIFIED_AT_ONCE):
        count = min(CLASSIFIED_AT_ONCE, len(block.buckets) - start)
        for point in range(count):
            store(nodes, point, 1)
        for _ in range(splitters.levels):
            for point in range(count):
                node = read(nodes, point)
                at = (start + point) * block.step + read(splitters.axes, node) * block.axis_step
                goes_right = read(block.values, at) >= read(splitters.pivots, node)
                store(nodes, point, 2 * node + goes_right)
        for point in range(count):
            bucket = read(nodes, point) - (1 << splitters.levels)
            store(block.buckets, start + point, bucket)
            store(block.cursors, bucket, read(block.cursors, bucket) + 1)


@kernel
def scatter(block: PointBlock, points: Array, order: Integers, targets: Longs) -> None:
    """Copy each point to the next free position of its bucket."""
    for start in range(0, len(block.buckets), CLASSIFIED_AT_ONCE):
        count = min(CLASSIFIED_AT_ONCE, len(block.buckets) - start)
        for point in range(count):
            bucket = read(block.buckets, start + point)
            target = read(block.cursors, bucket)
            store(block.cursors, bucket, target + 1)
            store(targets, point, target)
            store(order, target, block.first_row + start + point)
        for axis in range(len(points)):
            for point in range(count):
                value = read(block.values, (start + point) * block.step + axis * block.axis_step)
                store(points, axis * points.shape[1] + read(targets, point), value)


@inline
def _widest_axis(points: Array, start: int, stop: int) -> tuple[int, float]:
    """Return the axis with the greatest variance in a sample, and the sample's mean on it."""
    stride = max(_LANES, (stop - start) // _SAMPLED_VECTORS)
    sampled = ((stop - start - _LANES) // stride + 1) * _LANES
    widest, mean = 0, 0.0
    greatest = -1.0
    for axis in range(len(points)):
        first = axis * points.shape[1]
        origin = np.float64(read(points, first + start))  # so that the variance does not cancel
        sums = squares = simd.splat(0.0, _LANES)
        for at in range(first + start, first + stop - _LANES + 1, stride):
            offsets = simd.convert(load(points, at, _LANES), np.float64) - origin
            sums += offsets
            squares += offsets * offsets
        shift = simd.reduce_sum(sums) / sampled
        variance = simd.reduce_sum(squares) / sampled - shift * shift
        widest, mean = (axis, origin + shift) if variance > greatest else (widest, mean)
        greatest = max(greatest, variance)
    return widest, mean


@inline
def _count_below(values: Array, start: int, stop: int, pivot: float) -> int:
    below = 0
    for at in range(start, stop, PANEL_ROWS):
        real = (1 << min(stop - at, PANEL_ROWS)) - 1
        below += popcount(movemask(load(values, at, PANEL_ROWS) < pivot) & real)
    return below


@inline
def _choose_pivot(values: Array, start: int, stop: int, mean: float) -> tuple[float, int]:
    """Return a pivot and how many points are below it.

    That is the mean, unless a long tail leaves under an eighth of the points on one side of it.
    """
    size = stop - start
    pivot = candidate = mean
    below = 0
    for attempt in range(1, _PIVOT_ATTEMPTS):
        count = _count_below(values, start, stop, candidate)
        if min(count, size - count) > min(below, size - below):
            pivot, below = candidate, count
        if min(below, size - below) > size >> 3:
            break
        candidate = np.float64(read(values, start + size * attempt // _PIVOT_ATTEMPTS))
    return pivot, below


@inline
def _list_misplaced(
    values: Array, at: int, stop: int, pivot: float, flip: int, listed: Integers, count: int
) -> tuple[int, int]:
    """Add the positions from `at` that are below the pivot (or not, if `flip` is 255)."""
    while at < stop and count < SWAPPED_AT_ONCE:
        real = (1 << min(stop - at, _LANES)) - 1
        mask = (movemask(load(values, at, _LANES) < pivot) ^ flip) & real
        store(listed, count, load(_SET_BITS, mask * _LANES, _LANES) + at)
        count += popcount(mask)
        at += _LANES
    return at, count


@inline
def _swap_all(values: Array, left: Integers, right: Integers, count: int) -> None:
    for pair in range(count):
        first, second = read(left, pair), read(right, pair)
        value = read(values, first)
        store(values, first, read(values, second))
        store(values, second, value)


@inline
def _split(points: Array, order: Integers, start: int, stop: int, misplaced: Integers) -> int:
    """Move the points below a pivot to the front, and return where they end.

    Misplaced points are listed first and swapped afterwards, which takes no branch for each point
    (Edelkamp and Weiss, "BlockQuicksort: Avoiding Branch Mispredictions in Quicksort", 2016).
    """
    axis, mean = _widest_axis(points, start, stop)
    values = points[axis]
    pivot, below = _choose_pivot(values, start, stop, mean)
    if below == 0:
        return (start + stop) // 2
    middle = start + below
    left, right = misplaced[0], misplaced[1]
    left_at, right_at = start, middle
    lefts = rights = 0
    while left_at < middle or lefts > 0:
        left_at, lefts = _list_misplaced(values, left_at, middle, pivot, 255, left, lefts)
        right_at, rights = _list_misplaced(values, right_at, stop, pivot, 0, right, rights)
        pairs = min(lefts, rights)
        for moved in range(len(points)):
            _swap_all(points[moved], left, right, pairs)
        _swap_all(order, left, right, pairs)
        store(left, 0, load(left, pairs, _LANES))  # fewer than 8 are left over
        store(right, 0, load(right, pairs, _LANES))
        lefts, rights = lefts - pairs, rights - pairs
    return middle


@kernel
def split_part(
    partition: Partition, part: Part, leaf_size: int, once: bool, stack: Longs, misplaced: Integers
) -> int:
    """Split a part down to leaves; or `once`, and return where."""
    start, stop, depth = part
    waiting = 0
    while stop - start > leaf_size or waiting > 0:
        if stop - start <= leaf_size:
            waiting -= 1
            start, stop, depth = stack[waiting, 0], stack[waiting, 1], stack[waiting, 2]
            continue
        middle = (start + stop) // 2
        if depth < _HALVING_DEPTH:
            middle = _split(partition.points, partition.order, start, stop, misplaced)
        partition.cuts[middle] = depth
        if once:
            return middle
        stack[waiting, 0], stack[waiting, 1], stack[waiting, 2] = middle, stop, depth + 1
        waiting += 1
        stop, depth = middle, depth + 1
    return stop


@inline
def _halve_largest(depths: Array, edges: Integers, used: int) -> bool:
    """Divide the child with the most leaves at its first cut, unless it fills a node well."""
    largest = 0
    for child in range(1, used):
        if edges[child + 1] - edges[child] > edges[largest + 1] - edges[largest]:
            largest = child
    first, last = edges[largest], edges[largest + 1]
    if last - first <= FAN_OUT:
        return False
    shallowest: Any = np.int64(255) << 32  # a depth, and the leaf in the lower 32 bits
    for leaf in range(first + 1, last):
        shallowest = min(shallowest, np.int64(read(depths, leaf)) << 32 | leaf)
    for child in range(used, largest, -1):
        edges[child + 1] = edges[child]
    edges[largest + 1] = shallowest & 0xFFFFFFFF
    return True


@kernel
def group_leaves(depths: Array, edges: Integers, children: Integers) -> int:
    """Group leaves into nodes, breadth first, with edges that count leaves. Return how many."""
    edges[0, 0], edges[0, 1] = 0, len(depths)
    node, count = 0, 1
    while node < count:
        own = edges[node]
        last = own[1]
        used = 1
        while used < FAN_OUT and _halve_largest(depths, own, used):
            used += 1
        for child in range(FAN_OUT):
            if used == 1 or child >= used:
                own[child + 1] = min(own[child] + 1, last)
            children[node, child] = 0
            if own[child + 1] - own[child] > 1:
                children[node, child] = count
                edges[count, 0], edges[count, 1] = own[child], own[child + 1]
                count += 1
        node += 1
    return count
