"""Search both kinds of tree by branch and bound: depth first, and nearest child first.

They differ only in what encloses a node's children, boxes or balls, and so in their lower bounds.
Both start with the same fields. Node 0 is the root, and the rest follow level by level::

    points    axes x positions
    edges     nodes x 9: child c holds the positions edges[c] to edges[c + 1]
    children  nodes x 8: the child's node, or 0 for a leaf. Unused children are empty leaves
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Longs
from nearkin.kernels import reduced_distances as reduced
from nearkin.kernels import simd
from nearkin.kernels.arguments import Batch, RowShare
from nearkin.kernels.candidates import push_panel
from nearkin.kernels.distances import Formula
from nearkin.kernels.error_bounds import ErrorBounds, threshold_for_distance
from nearkin.kernels.panels import PANEL_ROWS, Panel, panel_at
from nearkin.kernels.refine import finish_query, resolve_near_ties, start_query
from nearkin.kernels.registry import inline, kernel, method
from nearkin.kernels.simd import (
    Vector,
    convert,
    load,
    maximum,
    read,
    splat,
    store,
    where,
)
from nearkin.kernels.tree_build import FAN_OUT, MAX_DEPTH

lower_bounds = method("lower_bounds")  # (tree, bounds, node, point) -> one for each child

_HIGHEST_REDUCED = 1e307
_FINITE = 1e308
_NO_LEAF = -1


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
            total = reduced.accumulate(bounds.reduced, total, _gap(lows, highs, read(point, axis)))
        return total


@inline
def _gap(low: Vector, high: Vector, value: Vector) -> Vector:
    """Return how far a value is outside an interval. No point inside differs from it by less."""
    return maximum(maximum(low - value, value - high), 0.0)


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
            outside = _gap(sides[0, axis], sides[1, axis], simd.gather(points, starts, axis))
            total = reduced.accumulate(bounds.reduced, total, outside)
        store(gaps, first, total)


@kernel
def to_thresholds(bounds: ErrorBounds, formula: Formula, errors: Floats, radii: Floats) -> None:
    """Replace each query's radius with the threshold on reduced distances that it implies."""
    for query in range(len(radii)):
        radii[query] = threshold_for_distance(bounds, formula, radii[query], errors[query])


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
        total = reduced.reduced_distances(bounds.reduced, centres, point)
        total = simd.minimum(total, _HIGHEST_REDUCED)
        gaps = reduced.to_distances(bounds.reduced, total) * (1 - 4 * bounds.relative_error) - radii
        inside = -1.0 / (total + 1 / _HIGHEST_REDUCED)
        return where(gaps > 0.0, reduced.from_distances(bounds.reduced, gaps), inside)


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
            totals = where(real, reduced.reduced_distances(bounds.reduced, panel, centre), 0.0)
            farthest = max(farthest, simd.reduce_max(totals))
        radius = reduced.to_distance(bounds.reduced, farthest) * (1 + 2 * bounds.relative_error)
        radii[node, child] = radius + 4 * bounds.underflow if start < stop else -np.inf


class TraversalStack(NamedTuple):
    next_query: Longs  # where the kernel resumes; 0 once all are answered
    nodes: Longs  # the nodes above the current one
    bounds: Floats  # their children's lower bounds, infinite once visited

    @classmethod
    def empty(cls) -> "TraversalStack":
        nodes = np.empty(MAX_DEPTH, np.int64)
        return cls(np.zeros(1, np.int64), nodes, np.empty((MAX_DEPTH, FAN_OUT)))


class _Cursor(NamedTuple):
    """The top of the stack, which stays in registers."""

    node: int
    depth: int
    bounds: Vector
    work: int  # reduced distances computed so far


@inline
def _tagged_bounds(tree: Any, margins: ErrorBounds, node: int, point: Floats) -> Vector:
    """Return the children's bounds, each with its lane number in its last three bits.

    The lowest then names its own child. The tag adds at most 7 ulps, far less than every threshold
    is widened by, so a bound that reaches the threshold is still strictly worse than any answer.
    """
    bounds = simd.minimum(lower_bounds(tree, margins, node, point), _FINITE)
    tagged = (simd.reinterpret(bounds, np.int64) & -FAN_OUT) | simd.lane_indices(np.int64, FAN_OUT)
    return simd.reinterpret(tagged, np.float64)


@inline
def _next_leaf(
    tree: Any, margins: ErrorBounds, point: Floats, threshold: float, stack: Any, cursor: _Cursor
) -> tuple[int, _Cursor]:
    """Walk to the next leaf that the threshold does not exclude, and return its lane."""
    node, depth, bounds, work = cursor
    while True:
        if not simd.any_lane(bounds < threshold):
            if depth == 0:
                return _NO_LEAF, _Cursor(node, depth, bounds, work)
            depth -= 1
            node, bounds = read(stack.nodes, depth), load(stack.bounds, depth * FAN_OUT, FAN_OUT)
            continue
        nearest = simd.reduce_min(bounds)
        lane = simd.reinterpret(nearest, np.int64) & (FAN_OUT - 1)
        bounds = simd.where(bounds == nearest, np.inf, bounds)
        child = read(tree.children, node * FAN_OUT + lane)
        if not child:
            return lane, _Cursor(node, depth, bounds, work + PANEL_ROWS)
        store(stack.nodes, depth, node)
        store(stack.bounds, depth * FAN_OUT, bounds)
        node, depth = child, depth + 1
        simd.prefetch(tree.children, node * FAN_OUT)
        simd.prefetch(tree.edges, node * (FAN_OUT + 1) + FAN_OUT // 2)
        bounds = _tagged_bounds(tree, margins, node, point)
        work += FAN_OUT


@kernel
def search_tree(
    batch: Batch, tree: Any, share: RowShare, stack: TraversalStack, budget: int
) -> int:
    """Answer queries until `budget` reduced distances have been computed, and return how many.

    Threads that share a query walk the same tree, and deal its leaves among themselves.
    """
    queries, lists, refiner, results, cancelled = batch
    margins = lists.bounds
    first, work = stack.next_query[0], 0
    stack.next_query[0] = 0
    for query in range(first, len(queries.destinations)):
        if simd.is_set(cancelled):
            break
        if work > budget:
            stack.next_query[0] = query
            break
        start_query(lists, 0, refiner.formula, queries, query)
        answer = read(queries.destinations, query) * results.rows.shape[1]
        for place in (answer, answer + 8):  # reordered queries write all over the results
            simd.prefetch(results.distances, place)
            simd.prefetch(results.rows, place)
        point = queries.points[query]
        cursor = _Cursor(0, 0, _tagged_bounds(tree, margins, 0, point), work + FAN_OUT)
        while True:
            threshold = lists.states[0].threshold
            lane, cursor = _next_leaf(tree, margins, point, threshold, stack, cursor)
            if lane == _NO_LEAF:
                break
            if share.parts > 1 and (cursor.node + lane) % share.parts != share.part:
                continue
            edge = cursor.node * (FAN_OUT + 1) + lane
            start, stop = int(read(tree.edges, edge)), int(read(tree.edges, edge + 1))
            simd.prefetch(lists.rows, start + PANEL_ROWS // 4)
            leaf = panel_at(tree.points, start, tree.points.shape[1], stop - start)
            totals = reduced.reduced_distances(margins.reduced, leaf, point)
            if push_panel(lists, 0, totals, start, leaf.size):
                resolve_near_ties(lists, 0, refiner, queries.values)
        finish_query(lists, 0, refiner, queries, results)
        work = cursor.work
    return work
