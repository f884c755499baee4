"""The kd-tree and the ball tree: one partition, one walk, and two kinds of bound."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Batch, Floats
from nearkin.search.collecting.shortlist import close_list, open_list
from nearkin.search.engines.balls import make_balls
from nearkin.search.engines.boxes import make_boxes
from nearkin.search.engines.engine import Binder, Engine, Job, Share
from nearkin.search.engines.nodes import FAN, Nodes, make_nodes
from nearkin.search.engines.panels import PANEL, offer_panel, panel_at
from nearkin.search.engines.partition import DEEPEST, partition
from nearkin.search.metrics.metric import Metric
from nearkin.search.request import Request
from nearkin.search.runtime.compiling import inline, kernel, method
from nearkin.search.runtime.lanes import (
    Lanes,
    bits,
    lane_numbers,
    lowest,
    minimum,
    reinterpret,
    where,
)
from nearkin.search.runtime.memory import is_raised, load, prefetch, read, write
from nearkin.search.stored import Source, Stored
from nearkin.search.validation import is_sparse, storage_dtype

_lower_bounds = method("lower_bounds")  # (bounds, estimator, node, point) -> one for each child

_CACHED_BYTES = 1 << 19  # a tree this small stays in cache, in whatever order queries come
_FEW_QUERIES = 2048
_QUERY_GROUP = 32
_FINITE = 1e308
_STINT = 2e7  # nanoseconds


class Layout(NamedTuple):
    points: NDArray[Any]
    nodes: Nodes
    bounds: Any


class Trail(NamedTuple):
    next_query: NDArray[np.int64]
    path: NDArray[np.int64]  # the nodes above
    pending: Floats  # their children's bounds, infinite once visited


class Tree(Engine):
    make_bounds: ClassVar[Callable[..., Any]]

    def __init__(
        self, source: Source, metric: Metric, threads: int, reach: float | None = None
    ) -> None:
        embedding = metric.embedding
        points, order, cuts = partition(source.table, embedding, embedding.dtype, PANEL, threads)
        nodes = make_nodes(cuts)
        bounds = type(self).make_bounds(points, nodes, metric, threads)
        if embedding.moves_rows():
            stored = source.store(order, threads)
        else:
            rows = source.row_numbers(order)
            stored = Stored(points.ravel(), 1, points.shape[1], len(points), rows, source.twins)
        super().__init__(stored, metric)
        self.layout, self.reach = Layout(points, nodes, bounds), reach or self.costs.usual_reach()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the stored values where they are the points, which a pickle would repeat."""
        shared = not self.metric.embedding.moves_rows()
        return vars(self) | ({"stored": self.stored._replace(values=None)} if shared else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.stored.values is None:
            self.stored = self.stored._replace(values=self.layout.points.ravel())

    def plan(self, job: Job, bind: Binder) -> Callable[[], int]:
        """The result returns how many estimates the queries took."""
        trail = Trail(np.zeros(1, np.int64), np.empty(DEEPEST, np.int64), np.empty((DEEPEST, FAN)))
        stint = int(_STINT / (self.costs.estimating + self.costs.axes / 2 + 2))  # all from memory
        walk = bind(_walk_some, self.batch(job, 1), self.layout, job.share, trail, stint)

        def search() -> int:
            estimated = walk()
            while trail.next_query[0]:
                estimated += walk()
            return estimated

        return search

    def is_brief(self, queries: int) -> bool:
        return super().is_brief(1)  # the kernel returns after each stint

    def most_estimates(self) -> int:
        """Return how many estimates a query makes if it can exclude nothing."""
        edges, children = self.layout.nodes
        leaves = np.count_nonzero((children == 0) & (np.diff(edges) > 0))
        return children.size + int(leaves) * PANEL

    def cost(self, k: int) -> float:
        return self.costs.tree(k, self.reach)

    def queries_per_job(self, k: int) -> int:
        return max(1, min(8192, (1 << 18) // self.stored.columns))

    def order(self, request: Request, threads: int) -> NDArray[np.int32] | None:
        """Put near queries together, so that each finds the last one's leaves in cache."""
        few = request.size < _FEW_QUERIES or self.layout.points.nbytes < _CACHED_BYTES
        if few or is_sparse(request.table):
            return None
        queries, dtype = request.values(), storage_dtype(request.table)
        return partition(queries, lambda rows: rows, dtype, _QUERY_GROUP, threads).order


class KdTree(Tree):
    algorithm = "kd_tree"
    make_bounds = make_boxes


class BallTree(Tree):
    algorithm = "ball_tree"
    make_bounds = make_balls


@inline
def _tagged_bounds(batch: Batch, layout: Layout, node: int, point: Floats) -> Lanes:
    """Return the children's bounds, each with its lane number in its last three bits.

    The lowest then names its own child. The tag adds at most 7 ulps, far less than every cut-off
    is stretched by, so a bound that reaches the cut-off is still strictly worse than any answer.
    """
    bounds = minimum(_lower_bounds(layout.bounds, batch.gauge.estimator, node, point), _FINITE)
    tagged = (reinterpret(bounds, np.int64) & -FAN) | lane_numbers(np.int64, FAN)
    return reinterpret(tagged, np.float64)


@inline
def _walk(
    batch: Batch,
    layout: Layout,
    share: Share,
    point: Floats,
    trail: Trail,
) -> int:
    """Visit children nearest first until the cut-off excludes the rest; count the estimates."""
    nodes, points, state = layout.nodes, layout.points, batch.lists.states[0]
    path, pending, node, depth, estimated = trail.path, trail.pending, 0, 0, FAN
    bounds = _tagged_bounds(batch, layout, node, point)
    while True:
        if not bits(bounds < state.cutoff):
            if depth == 0:
                return estimated
            depth -= 1
            node, bounds = read(path, depth), load(pending, depth * FAN, FAN)
            continue
        nearest = lowest(bounds)
        lane = reinterpret(nearest, np.int64) & (FAN - 1)
        bounds = where(bounds == nearest, np.inf, bounds)
        child = read(nodes.children, node * FAN + lane)
        if child:
            write(path, depth, node)
            write(pending, depth * FAN, bounds)
            node, depth, estimated = child, depth + 1, estimated + FAN
            prefetch(nodes.children, node * FAN)
            prefetch(nodes.edges, node * (FAN + 1) + FAN // 2)
            bounds = _tagged_bounds(batch, layout, node, point)
        elif share.parts == 1 or (node + lane) % share.parts == share.part:
            edge = node * (FAN + 1) + lane
            start, stop = np.int64(read(nodes.edges, edge)), np.int64(read(nodes.edges, edge + 1))
            prefetch(batch.stored.rows, start + PANEL // 4)
            offer_panel(
                batch, 0, panel_at(points, start, points.shape[1], stop - start), start, point
            )
            estimated += PANEL


@kernel
def _walk_some(batch: Batch, layout: Layout, share: Share, trail: Trail, stint: int) -> int:
    """Answer queries until `stint` estimates are spent, and leave the next one's number, or 0."""
    estimated, first = 0, trail.next_query[0]
    trail.next_query[0] = 0
    for query in range(first, len(batch.queries.lines)):
        if is_raised(batch.stop):
            break
        if estimated > stint:
            trail.next_query[0] = query
            break
        open_list(batch, 0, query)
        estimated += _walk(batch, layout, share, batch.queries.points[query], trail)
        close_list(batch, 0)
    return estimated
