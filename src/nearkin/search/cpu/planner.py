"""The whole rule for choosing an engine.

`tree_trial` estimates from a sample how many rows a tree would look at, and `cascade_trial` does so
for the cascade's stages. A scan on codes is then tried on a few queries, to see whether they are
fine enough. `cost_model` turns such counts into times. Nothing is timed, so the choice repeats.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nearkin.arrays import Matrix, golden_ratio_order, is_sparse
from nearkin.kernels.bit_scan import MOST_BITS
from nearkin.kernels.bit_slices import GROUP_ROWS, SLICE_ROWS
from nearkin.kernels.quantizer import AXES_AT_ONCE
from nearkin.kernels.reduced_distances import NegatedProduct, SumOfAbsolutes, SumOfSquares
from nearkin.search.bit_storage import BitStorage
from nearkin.search.cpu.bits import BitEngine
from nearkin.search.cpu.cascade import CascadeEngine, stored_sum
from nearkin.search.cpu.cascade_trial import NO_STAGES, choose_stages
from nearkin.search.cpu.cost_model import USUAL_K, CostModel, Workload
from nearkin.search.cpu.encoding import MOST_AXES, encode_rows
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.cpu.flat import FlatEngine
from nearkin.search.cpu.inverted import InvertedEngine
from nearkin.search.cpu.listed import listed_cost
from nearkin.search.cpu.quantized import QuantizedEngine
from nearkin.search.cpu.tree import BallTreeEngine, KdTreeEngine
from nearkin.search.cpu.tree_trial import estimate_tree_work
from nearkin.search.metrics.metric import Metric
from nearkin.search.metrics.user_defined import UserMetric
from nearkin.search.query import Query
from nearkin.search.storage import DistinctRows, SparseStorage, Storage
from nearkin.search.validation import storage_dtype

_CLASSES = (
    FlatEngine,
    QuantizedEngine,
    CascadeEngine,
    InvertedEngine,
    KdTreeEngine,
    BallTreeEngine,
    BitEngine,
)
ENGINES: dict[str, type[Engine]] = {engine.name: engine for engine in _CLASSES}

_FEW_ROWS = 512  # a flat scan of these is quick, and takes the least building
_FEW_AXES = 4  # a tree prunes these well whatever the data
_TRIAL_QUERIES, _MOST_TRIED_K = 12, 256  # two tiles; a trial must cost little beside the build
_WORTH_SWITCHING = 1.2  # estimates are rough, so another engine must promise to be this much faster
_WORTH_RESTAGING = 4  # times the queries that the stages were chosen for
_MOST_MEMORY = 2.5  # times the data's, which a cascade on a few float32 columns would exceed
_MOST_WIDENED_AXES = 16  # a tree's points are float32, so it takes no wider narrow rows unasked
_LEAST_BUILD_NANOSECONDS = 5e5
_NO_TREE = np.inf  # as `tree_work`

Scans: TypeAlias = tuple[str, ...]  # the names of engines, the coarsest first and "flat" last


class Plan(NamedTuple):
    """An engine, and what is known of the others that some later batch might prefer."""

    engine: Engine
    tree_work: float | None = None  # as the cost model takes it; None if the engine must stay
    untried_scans: Scans = ()
    staged_for: int = 0  # the number of queries that a cascade's stages were chosen for


def plan_index(
    rows: Matrix, metric: Metric, algorithm: str, threads: int, batch: Workload | None = None
) -> Plan:
    """Build the engine asked for, or the one that should serve a `batch`, or a usual one, soonest.

    A tree that the metric or the rows cannot use becomes a scan, which gives the same answers.
    """
    dtype = np.dtype(np.float64) if isinstance(metric, UserMetric) else storage_dtype(rows)
    if is_sparse(rows):
        return Plan(InvertedEngine.build(SparseStorage.of(rows.astype(dtype, copy=False)), metric))
    are_bits = dtype.kind == "b" and metric.spec.counts_bits and rows.shape[1] <= MOST_BITS
    if metric.packed or (are_bits and algorithm not in metric.spec.trees):
        return Plan(BitEngine.build(BitStorage.of(rows, threads), metric, threads))
    distinct = DistinctRows.of(rows, dtype)
    if algorithm in metric.spec.trees:
        tree_class = KdTreeEngine if algorithm == "kd_tree" else BallTreeEngine
        return Plan(tree_class.build(distinct, metric, threads))
    costs = CostModel.of(metric, distinct.table)
    usual = batch or Workload(max(costs.rows // 8, 1000), USUAL_K, threads)
    scans = _scans_for(metric, costs, dtype)
    would_widen = dtype.itemsize < 4 and costs.axes > _MOST_WIDENED_AXES
    if algorithm != "auto" or "kd_tree" not in metric.spec.trees or would_widen:
        return _plan_scan(distinct, metric, usual, scans, _NO_TREE)
    tree_work = costs.usual_tree_work()
    if costs.rows <= _FEW_ROWS:
        return _plan_scan(distinct, metric, batch or usual._replace(queries=0), scans, tree_work)
    if costs.axes > _FEW_AXES:
        scan_time = min(_scan_time(costs, scan, usual) for scan in scans)
        if costs.tree_build() < scan_time / 2:  # or no tree could gain much
            tree_work = estimate_tree_work(distinct.table, metric)
        tree_time = _tree_time(costs, tree_work, usual)
        if scan_time < tree_time:
            plan = _plan_scan(distinct, metric, usual, scans, tree_work)
            if usual.queries * plan.engine.cost(usual.k) < tree_time:  # codes may have disappointed
                return plan
            del plan  # so that two engines are never in memory at once
    return Plan(KdTreeEngine.build(distinct, metric, threads, tree_work), tree_work, scans)


def plan_batch(plan: Plan, batch: Workload) -> Plan:
    """Return the same plan, or another that this batch alone would repay building."""
    engine, tree_work, scans, staged_for = plan
    storage, metric, costs = engine.storage, engine.metric, engine.costs
    if tree_work is None:
        return plan
    is_larger = batch.queries > _WORTH_RESTAGING * staged_for
    if is_larger and isinstance(engine, CascadeEngine) and not engine.lists.by_product:
        plan = plan._replace(engine=_restaged(engine, batch), staged_for=batch.queries)
        engine = plan.engine
    budget = batch.queries * engine.cost(min(batch.k, costs.rows)) / _WORTH_SWITCHING
    if budget < _LEAST_BUILD_NANOSECONDS:
        return plan
    tree_time = np.inf if isinstance(engine, KdTreeEngine) else _tree_time(costs, tree_work, batch)
    scan_time = min((_scan_time(costs, scan, batch) for scan in scans), default=np.inf)
    if min(scan_time, tree_time) >= budget:
        return plan
    rows = DistinctRows(storage.table(), storage.dtype, storage.rows, storage.next_duplicate)
    if tree_time < scan_time:
        return Plan(KdTreeEngine.build(rows, metric, batch.threads, tree_work), tree_work, scans)
    return _plan_scan(rows, metric, batch, scans, tree_work)


def is_worth_keeping(new: Plan, old: Plan) -> bool:
    """Tell whether a plan that was made for one batch should serve the later ones too.

    Keeping both would double the memory.
    """
    return new.engine.cost(USUAL_K) <= old.engine.cost(USUAL_K)


def plan_filter(engine: Engine, allowed: int, batch: Workload) -> Literal["list", "copy", "hide"]:
    """Choose whether to measure the `allowed` rows, build on a copy of them, or hide the rest."""
    whole, own = engine.costs, engine.costs._replace(rows=allowed)
    share = max(allowed, 1) / engine.storage.row_count
    # To find k visible rows, a search passes as many as if it wanted proportionally more.
    passed = min(int(batch.k / share), whole.rows)
    on_copy = min(engine.cost(batch.k), own.flat_query(batch.k))
    if engine.algorithm == "brute":
        on_copy = min(on_copy, share * engine.cost(batch.k) + 3 * own.refining(batch.k))
    hiding = batch.queries * engine.cost(passed)
    times: dict[Literal["list", "copy", "hide"], float] = {}
    if isinstance(engine, BitEngine):  # it skips panels, and copying a row out reads a whole group
        hiding *= min(share * SLICE_ROWS, 1)
        on_copy += whole.axes * min(allowed, whole.rows / GROUP_ROWS) / max(batch.queries, 1)
    else:
        times["list"] = batch.queries * listed_cost(engine, allowed, batch.queries, batch.k)
        if engine.algorithm == "brute":  # however few the queries, a scan reads all of its codes
            hiding = max(hiding, whole.fetching(whole.rows * whole.axes))
    times["hide"] = whole.masking() / 8 + allowed + hiding
    building = own.subset_build() * min(batch.threads, 2)  # it leaves other threads mostly idle
    times["copy"] = building + batch.queries * on_copy if allowed else np.inf
    return min(times, key=times.__getitem__)


def _restaged(engine: CascadeEngine, batch: Workload) -> CascadeEngine:
    """Choose the stages again. The rows and any 16-bit codes are shared with the old engine."""
    fine = engine.with_codes(batch.threads)
    stages = choose_stages(fine.codes, engine.costs, batch)
    if stages.centres.shape == engine.lists.centres.shape:
        return engine
    built = CascadeEngine.build(engine.storage, engine.metric, fine, stages, batch.threads)
    built.measure_waste(_trial(engine.storage, batch.k))
    return min(engine, built, key=lambda each: each.cost(batch.k))


def _trial(storage: Storage, k: int) -> Task:
    rows = storage.table()[-_TRIAL_QUERIES:]
    return Task.alone(Query(rows, min(k + 1, _MOST_TRIED_K, len(storage.rows))))


def _scans_for(metric: Metric, costs: CostModel, dtype: np.dtype[Any]) -> Scans:
    reduced = metric.bounds.reduced
    has_codes = isinstance(reduced, SumOfSquares | SumOfAbsolutes | NegatedProduct)
    if costs.axes > MOST_AXES or not has_codes:
        return ("flat",)
    if not isinstance(reduced, SumOfAbsolutes) and stored_sum(metric, dtype) is not None:
        # It keeps one byte for each axis. Codes of 16 bits would outweigh rows of 8.
        has_shorts = isinstance(reduced, SumOfSquares) and dtype.itemsize > 1
        return ("cascade", "quantized", "flat") if has_shorts else ("cascade", "flat")
    # Three bytes of codes for each axis, padded, and four numbers for each row.
    row_bytes = costs.axes * metric.transform.dtype.itemsize
    cascade_bytes = row_bytes + 3 * AXES_AT_ONCE * -(-costs.axes // AXES_AT_ONCE) + 17
    if isinstance(reduced, SumOfSquares) and cascade_bytes <= _MOST_MEMORY * row_bytes:
        return "cascade", "quantized", "flat"
    return "quantized", "flat"


def _tree_time(costs: CostModel, tree_work: float, batch: Workload) -> float:
    if tree_work == _NO_TREE:
        return np.inf
    return costs.tree_build() + batch.queries * costs.tree_query(batch.k, tree_work)


def _scan_time(costs: CostModel, scan: str, batch: Workload) -> float:
    if scan == "flat":
        return costs.scan_build(quantized=False) + batch.queries * costs.flat_query(batch.k)
    if scan == "quantized":
        return costs.scan_build(quantized=True) + batch.queries * costs.quantized_query(batch.k)
    return costs.cascade_build() + batch.queries * costs.cascade_query(batch.k)


def _plan_scan(
    rows: DistinctRows, metric: Metric, batch: Workload, scans: Scans, tree_work: float
) -> Plan:
    """Take the fastest codes that this data does not defeat, or else a flat scan."""
    costs = CostModel.of(metric, rows.table)
    storage = rows.store(golden_ratio_order(len(rows.table)), batch.threads)
    times = {scan: _scan_time(costs, scan, batch) for scan in scans}
    while (best := min(scans, key=times.__getitem__)) != "flat":
        engine: QuantizedEngine | CascadeEngine
        if best == "cascade":
            fine = encode_rows(storage.table(), metric, batch.threads)
            is_product = isinstance(metric.bounds.reduced, NegatedProduct)
            stages = NO_STAGES if is_product else choose_stages(fine.codes, costs, batch)
            engine = CascadeEngine.build(storage, metric, fine, stages, batch.threads)
            del fine
        else:
            engine = QuantizedEngine.build(storage, metric, batch.threads)
        engine.measure_waste(_trial(storage, batch.k))
        scans = tuple(scan for scan in scans if scan != best)
        if batch.queries * engine.cost(batch.k) < min(times[scan] for scan in scans):
            return Plan(engine, tree_work, scans, batch.queries)
        del engine
    flat = FlatEngine.build(storage, metric, batch.threads)
    return Plan(flat, tree_work, scans if len(scans) > 1 else ())
