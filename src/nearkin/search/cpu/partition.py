"""Reorder points so that near ones lie together: the shape of both trees.

Splitting a large table in place would take a trip through memory for each level, and leave the
first level to one thread. So the top levels are drawn from a sample, and all threads deal the
points into *buckets* in two passes, as in Sanders and Winkel's "Super Scalar Sample Sort" (2004).
Each bucket is then split in place, again and again, at the mean of its widest axis.

Bounds are later drawn tightly around whatever each part holds, so a poor split costs time but never
an answer. The result is recorded without nodes, as the depth of each cut::

    position  0 ........ 30 ........ 58 ........ 80 ........ 107
    cuts                  2           1           2
"""

import itertools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nearkin.arrays import Array, Integers, Longs, aligned_empty, golden_ratio_order
from nearkin.kernels import tree_build
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.kernels.tree_build import FAN_OUT, Part, Partition, PointBlock, Splitters
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.metrics.transforms import Transform
from nearkin.search.storage import BLOCK_VALUES

_TASK_VALUES = 1 << 18  # a larger part is split once for each task, and so soon feeds every thread
_BUCKET_VALUES, _LEAST_BUCKET = 1 << 16, 1024  # a bucket is then split within a core's cache
_MOST_LEVELS = 8  # a bucket's number fits in a byte, and its next cache line stays in cache
_SAMPLED_PER_BUCKET = 32  # enough for buckets of roughly equal size
_LOOKED_AT = 128  # points, to tell the widest axis


def partition(table: Array, transform: Transform, leaf_size: int, threads: int) -> Partition:
    """Split the points of `table` until no part holds more than `leaf_size`."""
    count, axes = len(table), transform(table[:1]).shape[1]
    # An odd number of half panels keeps the axes from sharing cache sets.
    padded = (count // PANEL_ROWS + 2) * PANEL_ROWS + PANEL_ROWS // 2
    points = aligned_empty((axes, padded), transform.dtype)
    points[:, count:] = 0
    result = Partition(points, np.empty(count, np.int32), np.zeros(count, np.uint8))

    def split(part: Part) -> list[Part]:
        start, stop, depth = part
        once = stop - start > max(_TASK_VALUES // axes, leaf_size)
        stack = np.empty((tree_build.MAX_DEPTH, 3), np.int64)
        misplaced = np.empty((2, 2 * tree_build.SWAPPED_AT_ONCE), np.int32)
        middle = tree_build.split_part(result, part, leaf_size, once, stack, misplaced)
        return [(start, middle, depth + 1), (middle, stop, depth + 1)] if once else []

    parts = _fill_buckets(result, table, transform, threads)
    while parts:
        parts.sort(key=lambda part: part[0] - part[1])  # the largest first
        parts = [half for halves in run_tasks(split, parts, threads) for half in halves]
    return result


def make_nodes(cuts: Array) -> tuple[Integers, Integers]:
    """Group a partition's leaves into nodes, and return their edges and children."""
    starts = np.concatenate([[0], np.flatnonzero(cuts != 0), [len(cuts)]])
    edges = np.empty((len(starts), FAN_OUT + 1), np.int32)
    children = np.empty((len(starts), FAN_OUT), np.int32)
    count = tree_build.group_leaves(cuts[starts[:-1]], edges, children)
    return starts.astype(np.int32).take(edges[:count]), children[:count].copy()


def read_nodes(fields: dict[str, Any], positions: int) -> tuple[Integers, Integers]:
    """Take back saved edges and children, which must form a tree that a walk's stack can hold."""
    edges = saved.offsets(fields, "edges", np.int32, range(positions + 1), None, FAN_OUT + 1)
    children = saved.array(fields, "children", np.int32, len(edges), FAN_OUT)
    sizes, is_inner = np.diff(edges), children != 0
    saved.require(((sizes >= 0) & (is_inner | (sizes <= PANEL_ROWS))).all(), "leaves")
    is_tree = np.array_equal(children[is_inner], np.arange(1, len(edges)))
    saved.require(len(edges) > 0 and is_tree, "nodes")
    level_ends, last = np.cumsum(np.count_nonzero(is_inner, axis=1)), 0
    for _ in range(tree_build.MAX_DEPTH - 1):  # nodes go level by level
        last = level_ends[last]
    saved.require(last == len(edges) - 1, "nodes")
    return edges, children


def _fill_buckets(
    result: Partition, table: Array, transform: Transform, threads: int
) -> list[Part]:
    """Copy the points in, and return the parts that they then form."""
    count, axes = len(table), len(result.points)
    buckets = min(count * axes // _BUCKET_VALUES, count // _LEAST_BUCKET)
    levels = min(buckets.bit_length(), _MOST_LEVELS)
    if levels == 0:
        result.points[:, :count] = transform(table).T
        result.order[:] = np.arange(count)
        return [(0, count, 1)]

    def points_of(rows: slice | Integers) -> Array:
        points = np.require(transform(table[rows]), transform.dtype, "A")
        return points.copy() if min(points.strides) < 0 else points

    sample = points_of(golden_ratio_order(count, _SAMPLED_PER_BUCKET << levels))
    block_rows = max(min(count // (2 * threads), 4 * BLOCK_VALUES // axes), _LEAST_BUCKET)
    blocks = run_tasks(points_of, block_slices(count, block_rows), threads)
    splitters, _ = halve_at_medians(sample, levels, _LOOKED_AT)
    sizes = _deal(blocks, splitters, result, threads)
    used, stops = np.flatnonzero(sizes).tolist(), np.cumsum(sizes).tolist()
    for before, after in itertools.pairwise(used):  # the first bit in which they differ
        result.cuts[stops[before]] = levels + 1 - (before ^ after).bit_length()
    return [(stops[bucket] - int(sizes[bucket]), stops[bucket], levels + 1) for bucket in used]


def halve_at_medians(sample: Array, levels: int, looked_at: int) -> tuple[Splitters, Longs]:
    """Halve a sample again and again, in NumPy, at the median of each part's widest axis.

    That axis is judged from about `looked_at` points. Returns the splitters, and the numbers of
    each last part's points.
    """
    parts = np.arange(len(sample))[None]  # parts x points
    axes, pivots = [np.zeros(1, np.int64)], [sample[0, :1]]  # the heap has no node 0
    for _ in range(levels):
        middle = parts.shape[1] // 2
        some = sample[parts[:, :: max(1, parts.shape[1] // looked_at)].T]  # points x parts x axes
        offsets = some - some.mean(axis=0, dtype=np.float64)  # squares may not fit in float32
        widest = np.einsum("ijk,ijk->jk", offsets, offsets).argmax(axis=1)
        order = sample[parts, widest[:, None]].argpartition(middle, axis=1)
        parts = np.take_along_axis(parts, order, axis=1)
        axes.append(widest)
        pivots.append(sample[parts[:, middle], widest])
        parts = parts.reshape(-1, middle)
    return Splitters(levels, np.concatenate(axes), np.concatenate(pivots)), parts


def _deal(tables: list[Array], splitters: Splitters, result: Partition, threads: int) -> Longs:
    """Copy the points of `tables` into `result`, bucket by bucket, and return their sizes."""
    cursors = np.zeros((len(tables), 1 << splitters.levels), np.int64)
    blocks, first_row = [], 0
    for table, own in zip(tables, cursors, strict=True):
        count, axes = table.shape
        step, axis_step = (stride // table.itemsize for stride in table.strides)
        extent = (count - 1) * step + (axes - 1) * axis_step + 1
        flat = as_strided(table, (extent,), (table.itemsize,), writeable=False)
        blocks.append(PointBlock(flat, step, axis_step, first_row, np.empty(count, np.uint8), own))
        first_row += count

    def work() -> Longs:
        return np.empty(tree_build.CLASSIFIED_AT_ONCE, np.int64)

    run_tasks(lambda block: tree_build.classify(block, splitters, work()), blocks, threads)
    sizes = cursors.sum(axis=0)
    cursors[:] = np.cumsum(cursors.T).reshape(cursors.T.shape).T - cursors
    points, order, _ = result
    run_tasks(lambda block: tree_build.scatter(block, points, order, work()), blocks, threads)
    return sizes
