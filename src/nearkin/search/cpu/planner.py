"""The whole rule for choosing an engine.

`tree_trial` estimates from a sample how many rows a tree would look at. Likewise a quantizer is
tried on a few queries, to see whether its codes are fine enough. `cost_model` turns such counts
into times. Nothing is timed, so the choice repeats.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from nearkin.arrays import Matrix, golden_ratio_order, is_sparse
from nearkin.search.cpu.cost_model import USUAL_K, CostModel
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.cpu.flat import FlatEngine
from nearkin.search.cpu.inverted import InvertedEngine
from nearkin.search.cpu.quantized import CODE_FORMATS, QuantizedEngine, code_formats_for
from nearkin.search.cpu.tree import BallTreeEngine, KdTreeEngine
from nearkin.search.cpu.tree_trial import estimate_tree_work
from nearkin.search.metrics.metric import Metric
from nearkin.search.metrics.user_defined import UserMetric
from nearkin.search.query import Query
from nearkin.search.storage import DistinctRows, SparseStorage
from nearkin.search.validation import storage_dtype

_CLASSES = FlatEngine, QuantizedEngine, InvertedEngine, KdTreeEngine, BallTreeEngine
ENGINES: dict[str, type[Engine]] = {engine.name: engine for engine in _CLASSES}

_FEW_ROWS = 512  # a flat scan of these is quick, and takes the least building
_FEW_AXES = 4  # a tree prunes these well whatever the data
_TRIAL_QUERIES, _MOST_TRIED_K = 12, 256  # two tiles; a trial must cost little beside the build
_WORTH_SWITCHING = 1.2  # estimates are rough, so another engine must promise to be this much faster
_LEAST_BUILD_NANOSECONDS = 5e5
_NO_TREE = np.inf  # as `tree_work`

Scans: TypeAlias = tuple[str, ...]  # the names of code formats, coarsest first, and then "flat"


class Workload(NamedTuple):
    queries: int
    k: int
    threads: int


class Plan(NamedTuple):
    """An engine, and what is known of the others that some later batch might prefer."""

    engine: Engine
    tree_work: float | None = None  # as the cost model takes it; None if the engine must stay
    untried_scans: Scans = ()


def plan_index(rows: Matrix, metric: Metric, algorithm: str, threads: int) -> Plan:
    """Build the engine asked for, or the one that should serve a usual batch soonest.

    A tree that the metric or sparse rows cannot use becomes a scan, which gives the same answers.
    """
    dtype = np.dtype(np.float64) if isinstance(metric, UserMetric) else storage_dtype(rows)
    if is_sparse(rows):
        return Plan(InvertedEngine.build(SparseStorage.of(rows.astype(dtype, copy=False)), metric))
    distinct = DistinctRows.of(rows, dtype)
    if algorithm in metric.spec.trees:
        tree_class = KdTreeEngine if algorithm == "kd_tree" else BallTreeEngine
        return Plan(tree_class.build(distinct, metric, threads))
    costs = CostModel.of(metric, distinct.table)
    usual = Workload(max(costs.rows // 8, 1000), USUAL_K, threads)
    scans = _scans_for(metric, costs)
    if algorithm != "auto" or "kd_tree" not in metric.spec.trees:
        return _plan_scan(distinct, metric, usual, scans, _NO_TREE)
    tree_work = costs.usual_tree_work()
    if costs.rows <= _FEW_ROWS:
        return _plan_scan(distinct, metric, usual._replace(queries=0), scans, tree_work)
    if costs.axes > _FEW_AXES:
        scan_time = min(_scan_time(costs, scan, usual) for scan in scans)
        if costs.tree_build() < scan_time / 2:  # or no tree could gain much
            tree_work = estimate_tree_work(distinct.table, metric)
        tree_time = _tree_time(costs, tree_work, usual)
        if scan_time < tree_time:
            plan = _plan_scan(distinct, metric, usual, scans, tree_work)
            if usual.queries * plan.engine.cost(USUAL_K) < tree_time:  # codes may have disappointed
                return plan
            del plan  # so that two engines are never in memory at once
    return Plan(KdTreeEngine.build(distinct, metric, threads, tree_work), tree_work, scans)


def engine_for_batch(plan: Plan, visible_rows: int, batch: Workload) -> Engine:
    """Return the planned engine, or another that this batch alone would repay building."""
    engine, tree_work, scans = plan
    storage, metric, costs = engine.storage, engine.metric, engine.costs
    if tree_work is None or visible_rows == 0:
        return engine
    # To find k visible rows, a search passes as many as if it wanted proportionally more.
    passed = min(batch.k * storage.row_count // visible_rows, costs.rows)
    budget = batch.queries * engine.cost(passed) / _WORTH_SWITCHING
    if budget < _LEAST_BUILD_NANOSECONDS:
        return engine
    costs = costs._replace(rows=min(visible_rows, costs.rows))
    tree_time = _tree_time(costs, tree_work, batch)
    if storage.masked:  # any engine may gain from holding only the visible rows
        scans = _scans_for(metric, costs)
    elif isinstance(engine, KdTreeEngine):
        tree_time = np.inf
    scan_time = min((_scan_time(costs, scan, batch) for scan in scans), default=np.inf)
    if min(scan_time, tree_time) >= budget:
        return engine
    kept = storage.rows >= 0 if storage.masked else slice(None)
    table = storage.table()[kept]
    rows = DistinctRows(table, table.dtype, storage.rows[kept], storage.next_duplicate)
    if tree_time < scan_time:
        return KdTreeEngine.build(rows, metric, batch.threads, tree_work)
    return _plan_scan(rows, metric, batch, scans, tree_work).engine


def _scans_for(metric: Metric, costs: CostModel) -> Scans:
    return (*code_formats_for(metric, costs.axes), "flat")


def _tree_time(costs: CostModel, tree_work: float, batch: Workload) -> float:
    if tree_work == _NO_TREE:
        return np.inf
    return costs.tree_build() + batch.queries * costs.tree_query(batch.k, tree_work)


def _scan_time(costs: CostModel, scan: str, batch: Workload) -> float:
    if scan == "flat":
        return costs.scan_build(quantized=False) + batch.queries * costs.flat_query(batch.k)
    each = costs.quantized_query(batch.k, CODE_FORMATS[scan].axis_cost)
    return costs.scan_build(quantized=True) + batch.queries * each


def _plan_scan(
    rows: DistinctRows, metric: Metric, batch: Workload, scans: Scans, tree_work: float
) -> Plan:
    """Take the fastest codes that this data does not defeat, or else a flat scan."""
    costs = CostModel.of(metric, rows.table)
    storage = rows.store(golden_ratio_order(len(rows.table)), batch.threads)
    times = {scan: _scan_time(costs, scan, batch) for scan in scans}
    trial = Query(storage.table()[-_TRIAL_QUERIES:], min(batch.k + 1, _MOST_TRIED_K, costs.rows))
    while times[scans[0]] < times["flat"]:
        engine = QuantizedEngine.build(storage, metric, scans[0], batch.threads)
        engine.measure_waste(Task.alone(trial))
        scans = scans[1:]
        if batch.queries * engine.cost(batch.k) < min(times[scan] for scan in scans):
            return Plan(engine, tree_work, scans)
        del engine
    flat = FlatEngine.build(storage, metric, batch.threads)
    return Plan(flat, tree_work, scans if len(scans) > 1 else ())
