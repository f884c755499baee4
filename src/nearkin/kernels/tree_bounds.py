"""The two kinds of tree: the boxes or balls around a node's children, and their lower bounds.

Both start with the same fields. Node 0 is the root, and the rest follow level by level::

    points    axes x positions
    edges     nodes x 9: child c holds the positions edges[c] to edges[c + 1]
    children  nodes x 8: the child's node, or 0 for a leaf. Unused children are empty leaves
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers
from nearkin.kernels import simd
from nearkin.kernels.error_bounds import ErrorBounds, threshold_for_distance
from nearkin.kernels.panels import PANEL_ROWS, Panel, panel_at
from nearkin.kernels.reduced_distances import (
    accumulate,
    from_distances,
    reduced_distances,
    to_distance,
    to_distances,
)
from nearkin.kernels.registry import inline, kernel, method
from nearkin.kernels.simd import Vector, convert, load, maximum, read, splat, store, where
from nearkin.kernels.tree_build import FAN_OUT

lower_bounds = method("lower_bounds")  # (tree, bounds, node, point) -> one for each child

_HIGHEST_REDUCED = 1e307


class KdTreeArrays(NamedTuple):
    points: Array
    edges: Integers
    children: Integers
    sides: Array  # nodes x axes x (low, high) x children

    def lower_bounds(self, bounds: ErrorBounds, node: int, point: Floats) -> Vector:
        """Return the reduced distance to the nearest corner, edge or face of each box."""
        total = splat(0.0, FAN_OUT)
        for axis in range(len(point)):
            at = (node * len(point) + axis) * 2 * FAN_OUT
            lows = convert(load(self.sides, at, FAN_OUT), np.float64)
            highs = convert(load(self.sides, at + FAN_OUT, FAN_OUT), np.float64)
            total = accumulate(bounds.reduced, total, gap(lows, highs, read(point, axis)))
        return total


@inline
def gap(low: Vector, high: Vector, value: Vector) -> Vector:
    """Return a value less its interval's nearest point. No point inside differs from it by less."""
    return value - simd.minimum(maximum(low, value), high)


@kernel
def fit_boxes(tree: KdTreeArrays, first: int, last: int) -> None:
    """Draw the tightest boxes for the nodes `first` to `last`. Deeper nodes must have theirs."""
    points, edges, children, sides = tree
    axes = len(points)
    for child in range(first * FAN_OUT, last * FAN_OUT):
        node, inner = child // FAN_OUT, read(children, child)
        start, stop = read(edges, child + node), read(edges, child + node + 1)
        real = simd.lane_indices(np.int32, PANEL_ROWS) < stop - start
        for axis in range(axes):
            if inner:
                at = (inner * axes + axis) * 2 * FAN_OUT
                low = simd.reduce_min(load(sides, at, FAN_OUT))
                high = simd.reduce_max(load(sides, at + FAN_OUT, FAN_OUT))
            else:  # an empty leaf is infinitely far from everything
                values = load(points, axis * points.shape[1] + start, PANEL_ROWS)
                low = simd.reduce_min(where(real, values, np.inf))
                high = simd.reduce_max(where(real, values, -np.inf))
            at = (node * axes + axis) * 2 * FAN_OUT + child % FAN_OUT
            store(sides, at, low)
            store(sides, at + FAN_OUT, high)


@kernel
def distances_to_box(bounds: ErrorBounds, sides: Floats, points: Floats, gaps: Floats) -> None:
    """Write each point's reduced distance to one box. `gaps` has `FAN_OUT` places to spare."""
    count, axes = points.shape
    for first in range(0, count, FAN_OUT):
        numbers = simd.lane_indices(np.int64, FAN_OUT) + first
        starts = where(numbers < count, numbers, first) * axes
        total = splat(0.0, FAN_OUT)
        for axis in range(axes):
            outside = gap(sides[0, axis], sides[1, axis], simd.gather(points, starts, axis))
            total = accumulate(bounds.reduced, total, outside)
        store(gaps, first, total)


@kernel
def to_thresholds(bounds: ErrorBounds, errors: Floats, radii: Floats) -> None:
    """Replace each query's radius with the threshold on reduced distances that it implies."""
    for query in range(len(radii)):
        radii[query] = threshold_for_distance(bounds, radii[query], errors[query])


class BallTreeArrays(NamedTuple):
    points: Array
    edges: Integers
    children: Integers
    centres: Array  # nodes x axes x children
    radii: Floats  # nodes x children, rounded up

    def lower_bounds(self, bounds: ErrorBounds, node: int, point: Floats) -> Vector:
        """Apply the triangle inequality, with `e` the reduced distance's relative error::

            distance(q, x) >= distance(q, centre) * (1 - 4 e) - radius

        There is an `e` for the sum, for the root, for the power that undoes the root, and for the
        row's own reduced distance. Balls that hold the query get negative bounds, which put the
        nearest centre first.
        """
        radii = load(self.radii, node * FAN_OUT, FAN_OUT)
        used = simd.popcount(simd.movemask(radii >= 0.0))
        start = node * len(point) * FAN_OUT
        centres = Panel(self.centres, start, FAN_OUT, used, splat(0.0, FAN_OUT))
        total = reduced_distances(bounds.reduced, centres, point)
        total = simd.minimum(total, _HIGHEST_REDUCED)
        gaps = to_distances(bounds.reduced, total) * (1 - 4 * bounds.relative_error) - radii
        inside = -1.0 / (total + 1 / _HIGHEST_REDUCED)
        return where(gaps > 0.0, from_distances(bounds.reduced, gaps), inside)


@inline
def _mean(values: Array, start: int, stop: int) -> float:
    total = splat(0.0, PANEL_ROWS)
    for at in range(start, stop, PANEL_ROWS):
        real = simd.lane_indices(np.int64, PANEL_ROWS) < stop - at
        total += where(real, convert(load(values, at, PANEL_ROWS), np.float64), 0.0)
    return simd.reduce_sum(total) / max(stop - start, 1)


@kernel
def fit_balls(
    tree: BallTreeArrays, bounds: ErrorBounds, first: int, last: int, centre: Floats
) -> None:
    """Centre each of the balls `first` to `last` on the mean of its points."""
    points, edges, _, centres, radii = tree
    for ball in range(first, last):
        node, child = divmod(ball, FAN_OUT)
        start, stop = int(edges[node, child]), int(edges[node, child + 1])
        for axis in range(len(points)):
            centres[node, axis, child] = _mean(points[axis], start, stop)
            centre[axis] = centres[node, axis, child]  # as stored, perhaps in float32
        farthest = 0.0
        for at in range(start, stop, PANEL_ROWS):
            real = simd.lane_indices(np.int64, PANEL_ROWS) < stop - at
            panel = panel_at(points, at, points.shape[1], stop - at)
            totals = where(real, reduced_distances(bounds.reduced, panel, centre), 0.0)
            farthest = max(farthest, simd.reduce_max(totals))
        radius = to_distance(bounds.reduced, farthest) * (1 + 2 * bounds.relative_error)
        radii[node, child] = radius + 4 * bounds.underflow if start < stop else -np.inf
