"""Deal rows into buckets of near ones: the top of a tree, in two passes that all threads share.

Splitting a large table in place would take a trip through memory for each level, and leave the
first level to one thread. Here the top levels are drawn from a sample instead. They form a heap:
node `n` has the children `2n` and `2n + 1`, and the buckets are the nodes of the last level.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from nearkin.parallel import run_tasks
from nearkin.search.runtime.compiling import kernel
from nearkin.search.runtime.memory import read, write

Longs = NDArray[np.int64]

MOST_LEVELS = 8  # a bucket's number fits in a byte, and its next cache line stays in cache
SAMPLED_FOR_A_BUCKET = 32
_RUN = 256


class Top(NamedTuple):
    levels: int
    axes: Longs  # by node
    pivots: NDArray[Any]


class Block(NamedTuple):
    """Some points in any layout: line `n`, axis `a` is `n * step + a * axis_step` from `origin`."""

    origin: NDArray[Any]
    step: int
    axis_step: int
    first: int
    buckets: NDArray[np.uint8]  # by line
    places: Longs  # by bucket: how many lines it gets, and then where they go


def draw_top(sample: NDArray[Any], levels: int) -> Top:
    """Halve a sample again and again, at the median of each part's widest axis."""
    parts, axes, pivots = sample[None], [[0]], [sample[0, :1]]
    for _ in range(levels):
        numbers, widest = np.arange(len(parts)), parts.var(axis=1, dtype=np.float64).argmax(axis=1)
        parts = parts[numbers[:, None], parts[numbers, :, widest].argsort(axis=1)]
        axes.append(widest)
        pivots.append(parts[numbers, parts.shape[1] // 2, widest])
        parts = parts.reshape(2 * len(parts), -1, parts.shape[2])
    return Top(levels, np.concatenate(axes), np.concatenate(pivots))


def deal(tables: list[Any], top: Top, points: Any, order: Any, threads: int) -> Longs:
    """Copy the rows of `tables` into `points`, bucket by bucket, and return the buckets' sizes."""
    places, blocks, first = np.zeros((len(tables), 1 << top.levels), np.int64), [], 0
    for table, own in zip(tables, places, strict=True):
        origin = as_strided(table, (1,), (table.itemsize,), writeable=False)
        step, axis_step = (stride // table.itemsize for stride in table.strides)
        blocks.append(Block(origin, step, axis_step, first, np.empty(len(table), np.uint8), own))
        first += len(table)
    run_tasks(lambda block: _sort_out(block, top, np.empty(_RUN, np.int64)), blocks, threads)
    sizes, ends = places.sum(axis=0), np.cumsum(places.T).reshape(places.T.shape).T
    places[:] = ends - places
    run_tasks(lambda block: _copy(block, points, order, np.empty(_RUN, np.int64)), blocks, threads)
    return sizes


@kernel
def _sort_out(block: Block, top: Top, nodes: Longs) -> None:
    """Lines go down a level together, so that none waits for its own last step."""
    for start in range(0, len(block.buckets), _RUN):
        count = min(_RUN, len(block.buckets) - start)
        for line in range(count):
            write(nodes, line, 1)
        for _ in range(top.levels):
            for line in range(count):
                node = read(nodes, line)
                at = (start + line) * block.step + read(top.axes, node) * block.axis_step
                write(nodes, line, 2 * node + (read(block.origin, at) >= read(top.pivots, node)))
        for line in range(count):
            bucket = read(nodes, line) - (1 << top.levels)
            write(block.buckets, start + line, bucket)
            write(block.places, bucket, read(block.places, bucket) + 1)


@kernel
def _copy(block: Block, points: NDArray[Any], order: NDArray[np.int32], targets: Longs) -> None:
    for start in range(0, len(block.buckets), _RUN):
        count = min(_RUN, len(block.buckets) - start)
        for line in range(count):
            bucket = read(block.buckets, start + line)
            target = read(block.places, bucket)
            write(block.places, bucket, target + 1)
            write(targets, line, target)
            write(order, target, block.first + start + line)
        for axis in range(len(points)):
            for line in range(count):
                value = read(block.origin, (start + line) * block.step + axis * block.axis_step)
                write(points, axis * points.shape[1] + read(targets, line), value)
