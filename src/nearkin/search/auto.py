"""The whole rule for choosing an engine.

The number of columns says little about how well a tree will prune: real data often lies near a
thin sheet, or in clumps. So a small tree is built on a sample, and the rows that a few queries
have to look at are counted. Likewise a screen is tried on a few queries, to see whether its codes
are fine enough. `costs` turns such counts into times. Nothing is timed, so the choice repeats.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearkin.search.collecting.batch import Found
from nearkin.search.engines.costs import USUAL_K, Costs
from nearkin.search.engines.direct import DirectScan
from nearkin.search.engines.engine import Engine, Job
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
_TRIAL_QUERIES, _MOST_TRIED_K = 12, 256
_NO_TREE = np.inf  # as a reach
_SAMPLE_SHARE, _SAMPLE_VALUES = 32, 1 << 22
_WORTH_SWITCHING = 1.2
_LEAST_BUILD = 5e5  # nanoseconds


Codings = tuple[Coding | None, ...]  # coarsest first, down to None for the direct scan


class Workload(NamedTuple):
    queries: int
    k: int
    threads: int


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
        def nearest_for(queries: int, k: int) -> Any:
            return partial(find_nearest, self.engine_for(queries, k, threads), threads=threads)

        return find_within(nearest_for, self.engine.stored.row_count, request)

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
        is_tree, tree_time = isinstance(engine, KdTree), _tree_time(costs, self.reach, queries, k)
        codings = _codings(metric, costs)
        if not stored.masked:  # what is built is no gain, whatever its estimate says
            tree_time = np.inf if is_tree else tree_time
            codings = codings if is_tree else engine.untried
        scan_time = min((_scan_time(costs, c, queries, k) for c in codings), default=np.inf)
        if min(scan_time, tree_time) >= budget:
            return engine
        kept = stored.rows >= 0 if stored.masked else slice(None)
        source = Source(stored.table()[kept], stored.values.dtype, stored.rows[kept], stored.twins)
        if tree_time < scan_time:
            other: Engine = KdTree(source, metric, threads, self.reach)
        else:
            other = _build_scan(source, metric, Workload(queries, k, threads), codings)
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
    usual, codings = Workload(queries, USUAL_K, threads), _codings(metric, costs)
    if algorithm in metric.trees:
        return Choice.of((KdTree if algorithm == "kd_tree" else BallTree)(source, metric, threads))
    if algorithm != "auto" or "kd_tree" not in metric.trees:
        return Choice.of(_build_scan(source, metric, usual, codings), _NO_TREE)
    reach = costs.usual_reach()
    if costs.rows <= _FEW_ROWS:
        return Choice.of(_build_scan(source, metric, usual._replace(queries=0), codings), reach)
    if costs.axes <= _FEW_AXES:
        return Choice.of(KdTree(source, metric, threads, reach), reach)

    scan_time = min(_scan_time(costs, coding, queries, USUAL_K) for coding in codings)
    if costs.building_tree() < scan_time / 2:  # or no tree could gain much
        reach = _try_tree(source, metric, threads)
    tree_time = _tree_time(costs, reach, queries, USUAL_K)
    if scan_time < tree_time:
        scan = _build_scan(source, metric, usual, codings)
        if queries * scan.cost(USUAL_K) < tree_time:  # its screen may have disappointed
            return Choice.of(scan, reach)
        del scan
    return Choice.of(KdTree(source, metric, threads, reach), reach)


def _tree_time(costs: Costs, reach: float, queries: int, k: int) -> float:
    return np.inf if reach == _NO_TREE else costs.building_tree() + queries * costs.tree(k, reach)


def _scan_time(costs: Costs, coding: Coding | None, queries: int, k: int) -> float:
    each = costs.direct_scan(k) if coding is None else costs.screened_scan(k, coding)
    return costs.building_scan(screened=coding is not None) + queries * each


def _codings(metric: Metric, costs: Costs) -> Codings:
    return (*codings_for(metric.gauge.estimator, costs.axes), None)


def _build_scan(source: Source, metric: Metric, work: Workload, codings: Codings) -> Engine:
    """Take the fastest coding that this data does not defeat, or else scan directly."""
    queries, k, threads = work
    costs = Costs.of(metric, source.table)
    stored = source.store(scattered(len(source.table)), threads)
    times = [_scan_time(costs, coding, queries, k) for coding in codings]
    while codings[0] is not None and times[0] < times[-1]:
        scan = ScreenedScan(stored, metric, codings[0], threads)
        codings, times = codings[1:], times[1:]
        wanted = min(k + 1, _MOST_TRIED_K, costs.rows)
        scan.allow_for(_trial(scan, Request(stored.table()[-_TRIAL_QUERIES:]), wanted))
        if queries * scan.cost(k) < min(times):
            scan.untried = codings
            return scan
        del scan
    direct = DirectScan(stored, metric, threads)
    direct.untried = codings if len(codings) > 1 else ()
    return direct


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
    return Job(engine.metric.gauge, queries, found)
