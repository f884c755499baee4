"""One walk for both trees: depth first, nearest child first, by branch and bound."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.kernels import simd
from nearkin.kernels.arguments import Batch, Results, RowShare
from nearkin.kernels.candidates import push_panel
from nearkin.kernels.error_bounds import ErrorBounds
from nearkin.kernels.panels import PANEL_ROWS, panel_at
from nearkin.kernels.reduced_distances import reduced_distances
from nearkin.kernels.refine import finish_query, resolve_near_ties, start_query
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.simd import Vector, load, prefetch, read, reinterpret, store
from nearkin.kernels.tree_bounds import lower_bounds
from nearkin.kernels.tree_build import FAN_OUT, MAX_DEPTH

_FINITE = 1e308
_NO_LEAF = -1


class TraversalStack(NamedTuple):
    queries: Longs  # those to answer
    progress: Longs  # where in those the kernel resumes, which is 0 once it is done; and their end
    nodes: Longs  # the nodes above the current one
    bounds: Floats  # their children's lower bounds, infinite once visited

    @classmethod
    def empty(cls, queries: int) -> "TraversalStack":
        nodes, bounds = np.empty(MAX_DEPTH, np.int64), np.empty((MAX_DEPTH, FAN_OUT))
        return cls(np.arange(queries), np.array([0, queries]), nodes, bounds)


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
    tagged = (reinterpret(bounds, np.int64) & -FAN_OUT) | simd.lane_indices(np.int64, FAN_OUT)
    return reinterpret(tagged, np.float64)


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
        lane = reinterpret(nearest, np.int64) & (FAN_OUT - 1)
        bounds = simd.where(bounds == nearest, np.inf, bounds)
        child = read(tree.children, node * FAN_OUT + lane)
        if not child:
            return lane, _Cursor(node, depth, bounds, work + PANEL_ROWS)
        store(stack.nodes, depth, node)
        store(stack.bounds, depth * FAN_OUT, bounds)
        node, depth = child, depth + 1
        prefetch(tree.children, node * FAN_OUT)
        prefetch(tree.edges, node * (FAN_OUT + 1) + FAN_OUT // 2)
        bounds = _tagged_bounds(tree, margins, node, point)
        work += FAN_OUT


@inline
def prefetch_answer(results: Results, destination: int) -> None:
    """Reordered queries write all over the results."""
    answer = destination * results.rows.shape[1]
    for place in (answer, answer + results.rows.shape[1] - 1):
        prefetch(results.distances, place)
        prefetch(results.rows, place)


@kernel
def search_tree(
    batch: Batch, tree: Any, share: RowShare, stack: TraversalStack, budget: int
) -> int:
    """Answer queries until `budget` reduced distances have been computed, and return how many.

    Threads that share a query walk the same tree, and deal its leaves among themselves.
    """
    queries, lists, refiner, results, cancelled = batch
    margins = lists.bounds
    first, work = stack.progress[0], 0
    stack.progress[0] = 0
    for turn in range(first, stack.progress[1]):
        if simd.is_set(cancelled):
            break
        if work > budget:
            stack.progress[0] = turn
            break
        query = read(stack.queries, turn)
        start_query(lists, 0, queries, query)
        prefetch_answer(results, read(queries.destinations, query))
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
            prefetch(lists.rows, start + PANEL_ROWS // 4)
            leaf = panel_at(tree.points, start, tree.points.shape[1], stop - start)
            totals = reduced_distances(margins.reduced, leaf, point)
            if push_panel(lists, 0, totals, start, leaf.size):
                resolve_near_ties(lists, 0, refiner)
        finish_query(lists, 0, refiner)
        work = cursor.work
    return work
