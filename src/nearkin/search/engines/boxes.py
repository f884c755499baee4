"""The kd-tree's bounds: the tightest box around each child of a node."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.parallel import block_slices, run_tasks
from nearkin.search.collecting.batch import Floats
from nearkin.search.engines.nodes import FAN, Nodes
from nearkin.search.engines.panels import PANEL
from nearkin.search.metrics.estimates import accumulate
from nearkin.search.runtime.compiling import kernel
from nearkin.search.runtime.lanes import (
    Lanes,
    convert,
    highest,
    lane_numbers,
    lowest,
    maximum,
    splat,
    where,
)
from nearkin.search.runtime.memory import aligned_empty, load, read, write

_TASK_VALUES = 1 << 10


class Boxes(NamedTuple):
    sides: NDArray[Any]  # nodes x axes x (low, high) x children

    def lower_bounds(self, estimator: Any, node: int, point: Floats) -> Lanes:
        """Return the estimate to the nearest corner, edge or face of each box.

        Each gap is no larger than any row's difference on that axis.
        """
        total = splat(0.0, FAN)
        for axis in range(len(point)):
            at, value = (node * len(point) + axis) * 2 * FAN, read(point, axis)
            below = convert(load(self.sides, at, FAN), np.float64) - value
            above = value - convert(load(self.sides, at + FAN, FAN), np.float64)
            total = accumulate(estimator, total, maximum(maximum(below, above), 0.0))
        return total


def make_boxes(points: NDArray[Any], nodes: Nodes, _metric: Any, threads: int) -> Boxes:
    """Enclose the nodes a level at a time, from the deepest."""
    sides = aligned_empty((len(nodes.edges), len(points), 2, FAN), points.dtype)
    levels = [range(1)]
    while (stop := int(nodes.children[levels[-1].start : levels[-1].stop].max()) + 1) > 1:
        levels.append(range(levels[-1].stop, stop))

    def enclose(block: range) -> None:
        _enclose(points, nodes, block.start, block.stop, sides)

    for level in reversed(levels):
        run_tasks(
            enclose,
            [level[s] for s in block_slices(len(level), _TASK_VALUES // len(points))],
            threads,
        )
    return Boxes(sides)


@kernel
def _enclose(
    points: NDArray[Any], nodes: Nodes, first: int, last: int, sides: NDArray[Any]
) -> None:
    axes = len(points)
    for child in range(first * FAN, last * FAN):
        node, inner = child // FAN, read(nodes.children, child)
        start, stop = read(nodes.edges, child + node), read(nodes.edges, child + node + 1)
        real = lane_numbers(np.int32, PANEL) < stop - start
        for axis in range(axes):
            if inner:
                at = (inner * axes + axis) * 2 * FAN
                low, high = lowest(load(sides, at, FAN)), highest(load(sides, at + FAN, FAN))
            else:  # an empty leaf is infinitely far from everything
                values = load(points, axis * points.shape[1] + start, PANEL)
                low, high = (
                    lowest(where(real, values, np.inf)),
                    highest(where(real, values, -np.inf)),
                )
            at = (node * axes + axis) * 2 * FAN + child % FAN
            write(sides, at, low)
            write(sides, at + FAN, high)
