"""The kd-tree and the ball tree: one partition, one walk, and two kinds of bound.

The kd-tree is that of Friedman, Bentley and Finkel ("An Algorithm for Finding Best Matches in
Logarithmic Expected Time", 1977), with the tightest box around each node. The ball tree is the k-d
construction of Omohundro ("Five Balltree Construction Algorithms", 1989). In both, a node has eight
children and a leaf up to 32 points, so that each is tested in one pass of SIMD vectors.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from nearkin.arrays import Array, Integers, aligned_empty, golden_ratio_order, is_sparse
from nearkin.kernels import packet_search
from nearkin.kernels.arguments import Batch, RowShare
from nearkin.kernels.distances import Euclidean, SquaredEuclidean
from nearkin.kernels.exact import DenseRows
from nearkin.kernels.packet_results import Answers, refine_each, refine_together
from nearkin.kernels.packet_search import Packet, search_packets
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.kernels.reduced_distances import SumOfSquares
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.tree_bounds import BallTreeArrays, KdTreeArrays, fit_balls, fit_boxes
from nearkin.kernels.tree_build import FAN_OUT
from nearkin.kernels.tree_search import TraversalStack, search_tree
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.cpu.engine import RefiningEngine, Task
from nearkin.search.cpu.partition import make_nodes, partition, read_nodes
from nearkin.search.metrics.metric import Metric
from nearkin.search.metrics.transforms import Transform
from nearkin.search.query import Query
from nearkin.search.storage import DistinctRows, Storage
from nearkin.search.validation import float_dtype

TreeArrays: TypeAlias = KdTreeArrays | BallTreeArrays

_CACHED_BYTES = 1 << 19  # a tree this small stays in cache, in whatever order queries come
_FEW_QUERIES = 2048  # fewer seldom share a leaf, so ordering them gains nothing
LEAST_FOR_PACKETS = 1024  # queries; fewer do not repay the working space
_SAMPLED_PAIRS, _PAIR_GAP = 12, 2  # short runs of near queries still gain from ordering
_BUDGET_NANOSECONDS = 2e7  # the kernel returns this often, so that Python can see Ctrl-C
_BOX_TASK_VALUES, _BALL_TASK_VALUES = 1 << 10, 1 << 21  # each is worth waking a thread for


class TreeEngine(RefiningEngine):
    one_query_at_a_time = True
    arrays_class: ClassVar[Any]

    def __init__(
        self, storage: Storage, metric: Metric, tree: TreeArrays, tree_work: float | None
    ) -> None:
        super().__init__(storage, metric)
        self.tree = tree
        self.tree_work = tree_work or self.costs.usual_tree_work()

    @classmethod
    def build(
        cls, rows: DistinctRows, metric: Metric, threads: int, tree_work: float | None = None
    ) -> Self:
        points, order, cuts = partition(rows.table, metric.transform, PANEL_ROWS, threads)
        tree = cls.fit_bounds(points, cuts, metric, threads)
        if metric.transform.is_identity:  # the points then serve as the stored rows
            values = DenseRows(points.ravel(), 1, points.shape[1], len(points))
            return cls(rows.stored_as(values, order), metric, tree, tree_work)
        return cls(rows.store(order, threads), metric, tree, tree_work)

    @staticmethod
    @abstractmethod
    def fit_bounds(points: Array, cuts: Array, metric: Metric, threads: int) -> TreeArrays: ...

    def bind(self, batch: Batch, share: RowShare) -> Callable[[], int]:
        stack = TraversalStack.empty(len(batch.queries.destinations))
        return self._bind_walks(batch, share, stack)

    def _bind_walks(
        self, batch: Batch, share: RowShare, stack: TraversalStack
    ) -> Callable[[], int]:
        """The result walks for each of the stack's queries, and counts the reduced distances."""
        from_memory = self.costs.reduced + self.costs.axes / 2 + 2
        budget = int(_BUDGET_NANOSECONDS / from_memory)
        resume = search_tree.bind(batch, self.tree, share, stack, budget)

        def search() -> int:
            work = resume()
            while stack.progress[0]:
                work += resume()
            return work

        return search

    def estimate_cost(self, k: int) -> float:
        return self.costs.tree_query(k, self.tree_work)

    def to_arrays(self) -> dict[str, Any]:
        tree = self.tree._asdict()
        if self.metric.transform.is_identity:
            del tree["points"]  # the storage has them
        return {"tree": tree, "tree_work": self.tree_work}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        fields, dtype = dict(arrays["tree"]), metric.transform.dtype
        size, axes = storage.position_count, metric.axes_of(storage.table())
        saved.require(cls.name in metric.spec.trees, "trees")
        if metric.transform.is_identity:
            saved.require(not storage.is_by_row, "points")
            fields["points"] = storage.values.values.reshape(storage.columns, -1)
        points = saved.array(fields, "points", dtype, axes, None)
        saved.require(points.shape[1] >= size + PANEL_ROWS, "points")
        edges, children = read_nodes(fields, size)
        bounds = cls.read_bounds(fields, dtype, len(edges), axes)
        tree = cls.arrays_class(points, edges, children, *bounds)
        return cls(storage, metric, tree, max(float(arrays["tree_work"]), 1.0))

    @staticmethod
    @abstractmethod
    def read_bounds(
        fields: dict[str, Any], dtype: DTypeLike, nodes: int, axes: int
    ) -> list[Array]: ...

    def is_brief(self, queries: int) -> bool:
        return super().is_brief(1)  # the kernel returns whenever its budget is spent

    def queries_per_task(self, k: int) -> int:
        """Take enough to hide the cost of a call, but so few that their points stay in cache."""
        return max(1, min(8192, (1 << 18) // self.storage.columns))

    def best_order(self, query: Query) -> Integers | None:
        """Put near queries together, so that each finds the last one's leaves in cache."""
        is_cached = self.tree.points.nbytes < _CACHED_BYTES and not self._takes_packets(query.k)
        is_small = query.size < _FEW_QUERIES or is_cached
        if is_small or is_sparse(query.table) or self._follow_a_path(query):
            return None
        leaf_size = 2 * packet_search.MEMBERS if self._takes_packets(query.k) else PANEL_ROWS
        identity = Transform(float_dtype(query.table))
        return partition(query.values(), identity, leaf_size, query.threads).order

    def _takes_packets(self, k: int) -> bool:
        return False

    def _follow_a_path(self, query: Query) -> bool:
        """Tell whether most queries share a neighbour with the next few, as a scanner's points do.

        Ordering those gains less than it costs, as it scatters the writing of their results.
        """
        firsts = golden_ratio_order(query.size - _PAIR_GAP, _SAMPLED_PAIRS)
        pairs = query.take(np.r_[firsts, firsts + _PAIR_GAP])._replace(k=PANEL_ROWS)
        self.search(task := Task.alone(pairs))
        these, nexts = np.split(task.results.rows, 2)
        shared = (these[:, :, None] == nexts[:, None, :]).any(axis=2) & (these >= 0)
        return bool(shared.any(axis=1).mean() >= 0.75)


class KdTreeEngine(TreeEngine):
    name = algorithm = "kd_tree"
    arrays_class = KdTreeArrays

    def bind(self, batch: Batch, share: RowShare) -> Callable[[], int]:
        """Let nearby queries share their walks. Only the others' reduced distances are counted."""
        count, k = len(batch.queries.destinations), batch.candidates.k
        is_whole = share.parts == 1 and not batch.candidates.tombstones.version[0]
        if count < LEAST_FOR_PACKETS or not is_whole or not self._takes_packets(k):
            return super().bind(batch, share)
        stack = TraversalStack.empty(count)
        packet = Packet.empty(self.costs.axes, k)
        packets = search_packets.bind(batch, self.tree, stack, packet, self._refiner(batch, packet))

        def search() -> int:
            left = stack.progress[1] = packets()
            return self._bind_walks(batch, share, stack)() if left else 0

        return search

    def _refiner(self, batch: Batch, packet: Packet) -> BoundKernel:
        formula, storage = self.metric.formula, self.storage
        is_plain = not (len(batch.queries.radii) or len(storage.next_duplicate))
        is_plain &= isinstance(storage.values, DenseRows)
        if is_plain and isinstance(formula, Euclidean | SquaredEuclidean):
            answers = Answers.empty(storage.columns, batch.candidates.k)
            return refine_together.bind(formula, storage.values, batch, packet, answers)
        return refine_each.bind(batch, packet)

    def _takes_packets(self, k: int) -> bool:
        is_small = (
            k <= min(packet_search.MOST_K, self.costs.rows)
            and self.costs.axes <= packet_search.MOST_AXES
        )
        return is_small and isinstance(self.metric.bounds.reduced, SumOfSquares)

    @staticmethod
    def read_bounds(fields: dict[str, Any], dtype: DTypeLike, nodes: int, axes: int) -> list[Array]:
        return [saved.on_cache_lines(saved.array(fields, "sides", dtype, nodes, axes, 2, FAN_OUT))]

    @staticmethod
    def fit_bounds(points: Array, cuts: Array, metric: Metric, threads: int) -> KdTreeArrays:
        """Enclose the nodes a level at a time, from the deepest."""
        edges, children = make_nodes(cuts)
        sides = aligned_empty((len(edges), len(points), 2, FAN_OUT), points.dtype)
        tree = KdTreeArrays(points, edges, children, sides)
        levels = [range(1)]
        while (stop := int(children[levels[-1].start : levels[-1].stop].max()) + 1) > 1:
            levels.append(range(levels[-1].stop, stop))
        for level in reversed(levels):
            blocks = block_slices(len(level), _BOX_TASK_VALUES // len(points))
            tasks = [level[block] for block in blocks]
            run_tasks(lambda nodes: fit_boxes(tree, nodes.start, nodes.stop), tasks, threads)
        return tree


class BallTreeEngine(TreeEngine):
    name = algorithm = "ball_tree"
    arrays_class = BallTreeArrays

    @staticmethod
    def read_bounds(fields: dict[str, Any], dtype: DTypeLike, nodes: int, axes: int) -> list[Array]:
        centres = saved.array(fields, "centres", dtype, nodes, axes, FAN_OUT)
        return [centres, saved.array(fields, "radii", np.float64, nodes, FAN_OUT)]

    @staticmethod
    def fit_bounds(points: Array, cuts: Array, metric: Metric, threads: int) -> BallTreeArrays:
        edges, children = make_nodes(cuts)
        centres = aligned_empty((len(edges), len(points), FAN_OUT), points.dtype)
        radii = aligned_empty((len(edges), FAN_OUT), np.float64)
        tree = BallTreeArrays(points, edges, children, centres, radii)
        values_so_far = np.cumsum(np.diff(edges).ravel(), dtype=np.int64) * len(points)
        breaks = np.flatnonzero(np.diff(values_so_far // _BALL_TASK_VALUES)) + 1
        limits = [0, *breaks.tolist(), radii.size]

        def fit(task: int) -> None:
            centre = np.empty(len(points))
            with metric.in_use() as lent:
                fit_balls(tree, lent.bounds, limits[task], limits[task + 1], centre)

        run_tasks(fit, range(len(limits) - 1), threads)
        return tree
