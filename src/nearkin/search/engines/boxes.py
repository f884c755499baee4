"""The kd-tree's bounds: the tightest box around each child of a node."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
from nearkin.search.runtime.memory import aligned_empty, load, read
from nearkin.search.runtime.threads import run_tasks, spans

_TASK_VALUES = 1 << 12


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
    """Enclose the leaves, and then each node from its children."""
    sides = aligned_empty((len(nodes.edges), len(points), 2, FAN), points.dtype)
    blocks = spans(len(sides), _TASK_VALUES // len(points))
    run_tasks(
        lambda block: _enclose_leaves(points, nodes, block.start, block.stop, sides),
        blocks,
        threads,
    )
    _enclose_nodes(nodes, sides)
    return Boxes(sides)


@kernel
def _enclose_leaves(
    points: NDArray[Any], nodes: Nodes, first: int, last: int, sides: NDArray[Any]
) -> None:
    for node in range(first, last):
        for child in range(FAN):
            if nodes.children[node, child]:
                continue
            start, stop = nodes.edges[node, child], nodes.edges[node, child + 1]
            for axis in range(len(points)):
                low, high = np.inf, -np.inf  # an empty leaf is infinitely far from everything
                for at in range(start, stop, PANEL):
                    real = lane_numbers(np.int32, PANEL) < stop - at
                    values = load(points, axis * points.shape[1] + at, PANEL)
                    low = min(low, lowest(where(real, values, np.inf)))
                    high = max(high, highest(where(real, values, -np.inf)))
                sides[node, axis, 0, child], sides[node, axis, 1, child] = low, high


@kernel
def _enclose_nodes(nodes: Nodes, sides: NDArray[Any]) -> None:
    axes = sides.shape[1]
    for node in range(len(sides) - 1, -1, -1):
        for child in range(FAN):
            inner = nodes.children[node, child]
            for axis in range(axes if inner else 0):
                at = (inner * axes + axis) * 2 * FAN
                sides[node, axis, 0, child] = lowest(load(sides, at, FAN))
                sides[node, axis, 1, child] = highest(load(sides, at + FAN, FAN))
