"""The CPU backend: it takes an engine from the planner, and shares the work among threads.

Each task is of bounded size, which bounds the working memory and the wait after Ctrl-C.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.arrays import Longs, Mask, Matrix
from nearkin.kernels.arguments import NO_COUNTS, Results, RowShare
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.cpu import self_join
from nearkin.search.cpu.cascade import CascadeEngine
from nearkin.search.cpu.cost_model import Workload
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.cpu.planner import ENGINES, Plan, is_worth_keeping, plan_batch, plan_index
from nearkin.search.metrics.metric import Metric
from nearkin.search.query import Query
from nearkin.search.radius import CountingSearch, search_by_growing_k
from nearkin.search.results import Hits, Neighbors, merge_top_k
from nearkin.search.storage import Storage

WORTH_A_THREAD = 60e3  # nanoseconds; waking one costs about half of this
_ROUND_VALUES, _ROUND_QUERIES = 1 << 21, 1 << 19  # queries that are put in order at once
_QUERIES_PER_THREAD = 6  # a tile's; with fewer, threads share out the rows instead
_LEAST_SHARE = 1024  # rows; fewer do not repay merging


@dataclass(eq=False)
class CpuBackend:
    plan: Plan  # replaced whole, if a batch has built a better one
    visible_rows: int

    @classmethod
    def build(cls, rows: Matrix, metric: Metric, algorithm: str, threads: int) -> "CpuBackend":
        return cls(plan_index(rows, metric, algorithm, threads), rows.shape[0])

    @property
    def engine(self) -> Engine:
        return self.plan.engine

    @property
    def algorithm(self) -> str:
        return self.engine.algorithm

    def restricted(self, allowed: Mask) -> "CpuBackend":
        plan = self.plan._replace(engine=self.engine.restricted(allowed))
        return CpuBackend(plan, int(np.count_nonzero(allowed)))

    def search(self, query: Query, counts: Longs = NO_COUNTS) -> Neighbors:
        """Find the k nearest. With `counts` to fill, short results need not be padded."""
        engine = self.engine_for(Workload(query.size, query.k, query.threads))
        results = Results.empty(query.size, query.k, counts)
        is_whole = query.is_self_query and query.size == self.visible_rows and not len(query.radii)
        if is_whole and isinstance(engine, CascadeEngine) and self_join.pays(engine, query.k):
            _search_each_pair_once(engine, query, results)
        else:
            _search_in_rounds(engine, query, results)
        return Neighbors(results.distances, results.rows)

    def engine_for(self, batch: Workload) -> Engine:
        """Return the engine for a batch. One that is built for it stays, if it suits others too."""
        old = self.plan
        new = plan_batch(old, self.visible_rows, batch)
        if new is not old and is_worth_keeping(new, old):
            self.plan = new
        return new.engine

    def suits_one_task(self, count: int, k: int) -> bool:
        """Tell whether `count` queries, if prepared, are best answered on the calling thread."""
        engine = self.engine
        is_quick = count * engine.cost(k) < 5 * WORTH_A_THREAD and engine.is_brief(count)
        return is_quick and count <= engine.queries_per_task(k)

    def search_radius(self, query: Query) -> Iterator[Hits]:
        def search_for(queries: int, k: int) -> CountingSearch:
            fixed = Plan(self.engine_for(Workload(queries, k, query.threads)))
            return CpuBackend(fixed, self.visible_rows).search

        return search_by_growing_k(search_for, self.engine.storage.row_count, query)

    def stored_rows(self) -> Query:
        storage = self.engine.storage
        return Query(storage.table(), selection=storage.positions())

    def to_arrays(self) -> dict[str, Any]:
        """Give up all that was built, as arrays and plain values."""
        engine, tree_work, untried_scans, staged_for = self.plan
        return {
            "storage": engine.storage.to_arrays(),
            "transform": engine.metric.transform.to_arrays(),
            "engine_name": engine.name,
            "engine": engine.to_arrays(),
            "tree_work": tree_work,
            "untried_scans": untried_scans,
            "staged_for": staged_for,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> "CpuBackend":
        """Take that back, given the metric as fitted anew to the storage."""
        metric = replace(metric, transform=replace(metric.transform, **arrays["transform"]))
        engine = ENGINES[arrays["engine_name"]].from_arrays(arrays["engine"], storage, metric)
        plan = Plan(
            engine, arrays["tree_work"], tuple(arrays["untried_scans"]), arrays["staged_for"]
        )
        return cls(plan, storage.row_count)


def _search_in_rounds(engine: Engine, query: Query, results: Results) -> None:
    round_size = max(_ROUND_VALUES // engine.storage.columns, engine.least_round * query.threads)
    for block in block_slices(query.size, min(round_size, _ROUND_QUERIES)):
        tasks, threads, shares = _make_tasks(engine, query, block, results)
        brief = engine.is_brief(block.stop - block.start)
        run_tasks(engine.search, tasks, threads, tasks[0].cancelled, brief=brief)
        if shares:
            parts = [(share.distances, share.rows) for share in shares]
            results.distances[block], results.rows[block] = merge_top_k(parts, query.k)
            if len(results.counts):
                results.counts[block] = np.count_nonzero(results.rows[block] >= 0, axis=1)


def _search_each_pair_once(engine: CascadeEngine, query: Query, results: Results) -> None:
    left_out = self_join.join_with_itself(engine, results, query.threads)
    late = Results.empty(len(left_out), query.k)
    _search_in_rounds(engine, query.take(left_out), late)
    results.distances[left_out], results.rows[left_out] = late.distances, late.rows
    storage = engine.storage
    if len(storage.next_duplicate):  # copies of a row have its neighbours
        firsts = storage.rows[storage.positions()]
        results.distances[:], results.rows[:] = results.distances[firsts], results.rows[firsts]


def _make_tasks(
    engine: Engine, query: Query, block: slice, results: Results
) -> tuple[list[Task], int, list[Results]]:
    """Cut a block of the queries into tasks, and return those and the threads that they repay.

    If the queries are too few, each thread gets all of them and a share of the rows. The last list
    then holds each share's results, which are yet to be merged.
    """
    count, k = block.stop - block.start, query.k
    query = query if count == query.size else query.take(block)
    cost = engine.cost(k)
    threads = 1 if engine.metric.holds_gil else query.threads
    threads = max(1, min(threads, int(count * cost / WORTH_A_THREAD)))
    cancelled = np.zeros(1, np.uint8)
    if count < _QUERIES_PER_THREAD * threads and cost > WORTH_A_THREAD / 4:
        parts = min(threads, len(engine.storage.rows) // max(_LEAST_SHARE, 16 * k))
        if parts > 1:
            shares = [Results.empty(count, k) for _ in range(parts)]
            numbers = np.arange(count)
            tasks = [
                Task(query.take(own), share, numbers[own], RowShare(part, parts), cancelled)
                for own in block_slices(count, engine.queries_per_task(k))
                for part, share in enumerate(shares)
            ]
            return tasks, threads, shares
    task_count = -(-count // (engine.queries_per_task(k) * threads)) * threads  # equal, in turns
    order = engine.best_order(query)
    tasks = []
    for own in block_slices(count, -(-count // task_count)):
        if order is None:
            asked = query if task_count == 1 else query.take(own)
            destinations = np.arange(block.start + own.start, block.start + own.stop)
        else:
            asked, destinations = query.take(order[own]), order[own] + np.int64(block.start)
        tasks.append(Task(asked, results, destinations, RowShare(), cancelled))
    return tasks, threads, []
