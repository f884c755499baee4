"""The whole rule for choosing an engine.

The number of columns says little about how well a tree will prune: real data often lies near a
thin sheet, or in clumps. So a small tree is built on a sample, and the rows that a few queries
have to look at are counted. Likewise a screen is tried on a few queries, to see whether its codes
are fine enough. `costs` turns such counts into times. Nothing is timed, so the choice repeats.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.search.collecting.batch import Found
from nearkin.search.engines.costs import USUAL_K, Costs
from nearkin.search.engines.direct import DirectScan
from nearkin.search.engines.engine import Engine, Job, Share
from nearkin.search.engines.inverted import InvertedScan
from nearkin.search.engines.scores import Coding, codings_for
from nearkin.search.engines.screened import ScreenedScan
from nearkin.search.engines.tree import BallTree, KdTree
from nearkin.search.metrics.callables import CallableMetric
from nearkin.search.metrics.metric import Metric
from nearkin.search.radius import find_within
from nearkin.search.request import Request
from nearkin.search.running import find_nearest, make_queries
from nearkin.search.stored import Source, SparseStored, as_csr, distinct_rows, scattered
from nearkin.search.validation import is_sparse, storage_dtype

ALGORITHMS = ("auto", "kd_tree", "ball_tree", "brute")

_FEW_ROWS = 512  # a direct scan of these is quick, and has the least to compile
_FEW_AXES = 4  # a tree prunes these well whatever the data
_TRIAL_QUERIES = 12
_SAMPLE_SHARE, _SAMPLE_VALUES = 32, 1 << 22
_WORTH_SWITCHING = 1.2
_LEAST_BUILD = 5e5  # nanoseconds


class Choice(NamedTuple):
    """The CPU's searcher."""

    engine: Engine
    open_rows: int
    reach: float | None = None  # as `Costs.tree` takes it, if the choice was left to us

    @classmethod
    def of(cls, engine: Engine, reach: float | None = None) -> "Choice":
        return cls(engine, engine.stored.row_count, reach)

    def among(self, allowed: Any) -> "Choice":
        return Choice(self.engine.among(allowed), int(np.count_nonzero(allowed)), self.reach)

    @property
    def algorithm(self) -> str:
        return self.engine.algorithm

    def nearest(self, request: Request, k: int, threads: int) -> tuple[Any, Any]:
        found = find_nearest(self.engine_for(request.size, k, threads), request, k, threads)
        if len(found.counts):
            found.pad()
        return found[:2]

    def within(self, request: Request, threads: int) -> tuple[Any, Any]:
        def nearest(asked: Request, room: int) -> Found:
            return find_nearest(self.engine, asked, room, threads)

        return find_within(nearest, self.engine.stored.row_count, request)

    def own_rows(self) -> Request:
        return Request(self.engine.stored.table(), self.engine.stored.positions())

    def engine_for(self, queries: int, k: int, threads: int) -> Engine:
        """Return the engine, or another that this batch would repay building."""
        engine = self.engine
        stored, metric, costs = engine.stored, engine.metric, engine.costs
        if self.reach is None or self.open_rows == 0:
            return engine
        # To find k open rows, a search passes as many as if it wanted proportionally more.
        passed = min(k * stored.row_count // self.open_rows, costs.rows)
        budget = queries * engine.known_cost(passed) / _WORTH_SWITCHING
        if budget < _LEAST_BUILD:
            return engine
        costs = costs._replace(rows=min(self.open_rows, costs.rows))
        scan_time = _best_scan(costs, metric, queries, k)[0]
        tree_time = _tree_time(costs, self.reach, queries, k)
        if not stored.masked:  # the kind already built is no gain, whatever its estimate says
            is_tree = isinstance(engine, KdTree)
            scan_time, tree_time = (scan_time, np.inf) if is_tree else (np.inf, tree_time)
        if min(scan_time, tree_time) >= budget:
            return engine
        kept = stored.rows >= 0 if stored.masked else slice(None)
        source = Source(stored.table()[kept], stored.values.dtype, stored.rows[kept], stored.twins)
        if tree_time < scan_time:
            other: Engine = KdTree(source, metric, threads, self.reach)
        else:
            other = _build_scan(source, metric, queries, k, threads)
        other.stored = other.stored._replace(masked=stored.masked)
        return other


def choose_engine(algorithm: str, rows: Any, metric: Metric, threads: int) -> Choice:
    """Build the engine asked for, or the one that should serve a usual batch soonest.

    A tree that the metric or sparse rows cannot use becomes a scan, which gives the same answers.
    """
    dtype = np.dtype(np.float64) if isinstance(metric, CallableMetric) else storage_dtype(rows)
    if is_sparse(rows):
        numbers = np.arange(rows.shape[0], dtype=np.int32)
        stored = SparseStored(as_csr(rows.astype(dtype, copy=False)), rows.shape[1], numbers)
        return Choice.of(InvertedScan(stored, metric))
    source = distinct_rows(rows, dtype)
    costs = Costs.of(metric, source.table)
    queries = max(costs.rows // 8, 1000)
    if algorithm in metric.trees:
        return Choice.of((KdTree if algorithm == "kd_tree" else BallTree)(source, metric, threads))
    if algorithm != "auto" or "kd_tree" not in metric.trees:
        return Choice.of(_build_scan(source, metric, queries, USUAL_K, threads))
    if costs.rows <= _FEW_ROWS:
        return Choice.of(_build_scan(source, metric, 0, USUAL_K, threads), costs.usual_reach())

    reach = costs.usual_reach() if costs.axes <= _FEW_AXES else _try_tree(source, metric, threads)
    tree_time = _tree_time(costs, reach, queries, USUAL_K)
    if costs.axes > _FEW_AXES and _best_scan(costs, metric, queries, USUAL_K)[0] < tree_time:
        scan = _build_scan(source, metric, queries, USUAL_K, threads)
        if queries * scan.cost(USUAL_K) < tree_time:  # its screen may have disappointed
            return Choice.of(scan, reach)
        del scan
    return Choice.of(KdTree(source, metric, threads, reach), reach)


def _tree_time(costs: Costs, reach: float, queries: int, k: int) -> float:
    return costs.building_tree() + queries * costs.tree(k, reach)


def _scan_time(costs: Costs, coding: Coding | None, queries: int, k: int) -> float:
    each = costs.direct_scan(k) if coding is None else costs.screened_scan(k, coding)
    return costs.building_scan(screened=coding is not None) + queries * each


def _best_scan(costs: Costs, metric: Metric, queries: int, k: int) -> tuple[float, Coding | None]:
    codings = [*codings_for(metric.gauge.estimator, costs.axes), None]
    return min(((_scan_time(costs, c, queries, k), c) for c in codings), key=lambda pair: pair[0])


def _build_scan(source: Source, metric: Metric, queries: int, k: int, threads: int) -> Engine:
    """Take the fastest coding that this data does not defeat, or else scan directly."""
    costs, stored = (
        Costs.of(metric, source.table),
        source.store(scattered(len(source.table)), threads),
    )
    codings = codings_for(metric.gauge.estimator, costs.axes)
    for coding, finer in zip(codings, [*codings[1:], None], strict=False):
        if _scan_time(costs, coding, queries, k) > _scan_time(costs, None, queries, k):
            break
        scan = ScreenedScan(stored, metric, coding, threads)
        scan.allow_for(_trial(scan, Request(stored.table()[-_TRIAL_QUERIES:]), USUAL_K + 1))
        if queries * scan.cost(k) < _scan_time(costs, finer, queries, k):
            return scan
        del scan
    return DirectScan(stored, metric, threads)


def _try_tree(source: Source, metric: Metric, threads: int) -> float:
    """Estimate the reach of a tree on all the rows from one on a sample.

    A query makes `e` estimates in a tree that has `t` to make. On data of any dimension,
    `1 / e - 1 / t` turns out to change only slowly with the number of rows, and the reach is
    its inverse. The trial asks for one neighbour, as a sample thins out the clumps that hold ten.
    """
    rows, columns = source.table.shape
    size = max(min(rows // _SAMPLE_SHARE, _SAMPLE_VALUES // columns), _FEW_ROWS)
    sample = source.table[scattered(rows, size + _TRIAL_QUERIES)]
    tree = KdTree(Source(sample[_TRIAL_QUERIES:], source.dtype), metric, threads)
    estimated = tree.search(_trial(tree, Request(sample[:_TRIAL_QUERIES]), 1))
    unspared = min(estimated / _TRIAL_QUERIES / tree.most_estimates(), 0.999)
    reach = estimated / _TRIAL_QUERIES / (1 - unspared)
    return reach * 2.6 * (rows / size) ** 0.1


def _trial(engine: Engine, request: Request, k: int) -> Job:
    queries = make_queries(engine.metric, request, np.arange(request.size))
    found = Found.empty(request.size, k)
    return Job(engine.metric.gauge, queries, found, Share(), np.zeros(1, np.uint8))
