"""The CPU backend: it takes an engine from the planner, and shares the work among threads.

Each task is of bounded size, which bounds the working memory and the wait after Ctrl-C.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from nearkin.arrays import Array, Longs, Matrix
from nearkin.kernels.arguments import NO_COUNTS, Results, RowShare
from nearkin.kernels.tombstones import NO_TOMBSTONES, Tombstones
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.cpu import self_join, zero_queries
from nearkin.search.cpu.bits import BitEngine
from nearkin.search.cpu.cascade import CascadeEngine
from nearkin.search.cpu.cost_model import Workload
from nearkin.search.cpu.engine import Engine, RefiningEngine, Searcher, Task
from nearkin.search.cpu.flat import FlatEngine
from nearkin.search.cpu.listed import ListedSearcher, listed_cost
from nearkin.search.cpu.planner import (
    ENGINES,
    Plan,
    is_worth_keeping,
    plan_batch,
    plan_filter,
    plan_index,
)
from nearkin.search.cpu.prepared import PreparedBits, PreparedQuery
from nearkin.search.metrics.metric import Metric
from nearkin.search.metrics.user_defined import UserMetric
from nearkin.search.query import Query
from nearkin.search.radius import CountingSearch, search_by_growing_k
from nearkin.search.results import Hits, Neighbors, merge_top_k
from nearkin.search.storage import DenseStorage, Storage
from nearkin.search.validation import FEW_VALUES

WORTH_A_THREAD = 60e3  # nanoseconds; waking one costs about half of this
_ROUND_VALUES, _ROUND_QUERIES = 1 << 21, 1 << 19  # queries that are put in order at once
_QUERIES_PER_THREAD = 6  # a tile's; with fewer, threads share out the rows instead
_LEAST_SHARE = 1024  # rows; fewer do not repay merging
_MOST_PREPARED = 8  # bounds the memory held for callers whose shapes keep changing
_MOST_PREPARED_QUERIES, _USUAL_LIST = 256, 2000
_MOST_PREPARED_SLICES = 1 << 24  # bytes; more leave the cache, and threads then fetch them sooner

Prepared: TypeAlias = tuple[PreparedQuery | PreparedBits, float]  # and the most rows to list


@dataclass(eq=False)
class CpuBackend:
    plan: Plan  # replaced whole, if a batch has built a better one
    # Those that no thread is using, by the queries' shape and dtype, k, and whether listed.
    prepared: dict[tuple[Any, ...], Prepared] = field(default_factory=dict)

    @classmethod
    def build(cls, rows: Matrix, metric: Metric, algorithm: str, threads: int) -> "CpuBackend":
        return cls(plan_index(rows, metric, algorithm, threads))

    @property
    def engine(self) -> Engine:
        return self.plan.engine

    @property
    def algorithm(self) -> str:
        return self.engine.algorithm

    @property
    def row_count(self) -> int:
        return self.engine.storage.row_count

    def search(self, query: Query) -> Neighbors:
        engine = self.engine
        may_tie = zero_queries.ties_at_zero(engine.metric, engine.storage)
        # By cosine, a stored row of zeros soon finds its like, or has at most k of them.
        may_tie &= engine.metric.spec.signed or not query.is_self_query
        if not may_tie or not len(zeros := zero_queries.find(query)):
            return self._search_nearest(query)
        found = Neighbors.padding(query.size, query.k)
        found.distances[zeros], found.indices[zeros] = self._search_zeros(query.take(zeros))
        if len(others := np.delete(np.arange(query.size), zeros)):
            rest = self._search_nearest(query.take(others))
            found.distances[others], found.indices[others] = rest
        return found

    def _search_nearest(self, query: Query) -> Neighbors:
        return self._search_for(query, query.size, query.k)(query, NO_COUNTS)

    def _search_zeros(self, query: Query) -> Neighbors:
        query = query._replace(is_self_query=False)
        rows = zero_queries.earliest_rows(query, self.row_count)
        if not self.engine.metric.spec.signed:  # rows of zeros are nearer, wherever they are
            alike = self._search_nearest(query.take(slice(1))._replace(radii=np.zeros(1))).indices
            rows = np.union1d(rows, alike[alike >= 0])
        return self._search_nearest(query._replace(allowed=rows, tombstones=NO_TOMBSTONES))

    def search_radius(self, query: Query) -> Iterator[Hits]:
        rows = self.row_count if query.allowed is None else max(len(query.allowed), 1)
        return search_by_growing_k(partial(self._search_for, query), rows, query)

    def search_prepared(
        self, queries: Array, k: int, tombstones: Tombstones, allowed: Longs | None
    ) -> Neighbors | None:
        """Answer a few unchecked queries on the calling thread, or return None if that won't do."""
        key, kept = (queries.shape, queries.dtype, k, allowed is None), self.prepared
        entry = kept.pop(key, None) or self._prepare(queries, k, tombstones, allowed)
        if entry is None:
            return None
        prepared, most_listed = entry
        is_quick = allowed is None or len(allowed) <= most_listed
        found = prepared.search(queries, tombstones, allowed) if is_quick else None
        kept[key] = entry
        return found

    def _prepare(
        self, queries: Array, k: int, tombstones: Tombstones, allowed: Longs | None
    ) -> Prepared | None:
        engine, budget = self.engine, 5 * WORTH_A_THREAD
        if queries.shape[1:] != (engine.storage.columns,):
            return None
        count = len(queries)
        is_few = (
            0 < queries.size <= FEW_VALUES
            and count <= _MOST_PREPARED_QUERIES
            and count * k <= FEW_VALUES
        )
        if isinstance(engine, BitEngine):
            is_plain = allowed is None and queries.dtype == engine.storage.dtype
            is_few &= engine.rows.slices.nbytes <= _MOST_PREPARED_SLICES
        else:
            is_plain = type(engine.storage) is DenseStorage and np.can_cast(queries.dtype, float)
        if not (is_few and is_plain) or isinstance(engine.metric, UserMetric):
            return None
        if allowed is None and not (count * engine.cost(k) < budget and engine.is_brief(count)):
            return None
        if count > engine.queries_per_task(k):
            return None
        if len(self.prepared) >= _MOST_PREPARED:
            self.prepared.clear()
        if isinstance(engine, BitEngine):
            return PreparedBits(engine, queries, k, tombstones.stamps), 0
        assert isinstance(engine, RefiningEngine)
        prepared = PreparedQuery(engine, queries.shape, k, tombstones.stamps, allowed is not None)
        # Beyond that, threads or the engine itself would be quicker.
        each_row = listed_cost(engine, _USUAL_LIST, count, k) / _USUAL_LIST
        return prepared, min(budget / count, engine.cost(k) + WORTH_A_THREAD) / each_row

    def engine_for(self, batch: Workload) -> Engine:
        """Return the engine for a batch. One that is built for it stays, if it suits others too."""
        old = self.plan
        new = plan_batch(old, batch)
        if new is not old and is_worth_keeping(new, old):
            self.plan, self.prepared = new, {}
        return new.engine

    def _search_for(self, query: Query, count: int, k: int) -> CountingSearch:
        """Return the search for about `count` queries that have this one's filter or tombstones."""
        batch, allowed, hidden = Workload(count, k, query.threads), query.allowed, query.tombstones
        if allowed is not None:
            match plan_filter(self.engine, len(allowed), batch):
                case "list":
                    return partial(
                        _search, ListedSearcher(self.engine, allowed, count), NO_TOMBSTONES
                    )
                case "copy":
                    return self._search_on_copy(np.sort(allowed), batch)
            if isinstance(self.engine, BitEngine):
                mask = np.zeros(self.row_count, bool)
                mask[allowed] = True
                return partial(_search, self.engine.restricted(mask), NO_TOMBSTONES)
            hidden = Tombstones.on_all_but(allowed, self.row_count)
        engine = self.engine_for(batch)
        # Tombstones are looked up for each row that passes, and along each chain of duplicates.
        is_long = count * engine.cost(k) > 8 * engine.costs.masking()
        is_long |= count > 1 and len(engine.storage.next_duplicate) > 0
        if hidden.version[0] and is_long:
            engine, hidden = engine.restricted(hidden.live_mask(self.row_count)), NO_TOMBSTONES
        return partial(_search, engine, hidden)

    def _search_on_copy(self, rows: Longs, batch: Workload) -> CountingSearch:
        threads = 1 if self.engine.metric.holds_gil else batch.threads
        engine = plan_index(self.take(rows), self.engine.metric, "auto", threads, batch).engine
        originals = np.append(rows, -1)

        def search(query: Query, counts: Longs) -> Neighbors:
            found = _search(engine, NO_TOMBSTONES, query._replace(is_self_query=False), counts)
            # With `counts`, the places past a query's last may hold anything.
            mode: Any = "clip" if len(counts) else "wrap"
            return Neighbors(found.distances, originals.take(found.indices, mode=mode))

        return search

    def stored_rows(self) -> Query:
        storage = self.engine.storage
        return Query(storage.table(), selection=storage.positions())

    def take(self, rows: Longs) -> Matrix:
        return self.engine.storage.take(rows)

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Give up the storage, and all that was built on it, as arrays and plain values."""
        engine, tree_work, untried_scans, staged_for = self.plan
        return engine.storage.to_arrays(), {
            "transform": engine.metric.transform.to_arrays(),
            "name": engine.name,
            "arrays": engine.to_arrays(),
            "tree_work": tree_work,
            "untried_scans": untried_scans,
            "staged_for": staged_for,
        }

    @classmethod
    def from_arrays(
        cls, fields: dict[str, Any], storage: Storage, metric: Metric, *, mapped: bool
    ) -> "CpuBackend":
        """Take that back, given the metric as fitted to any of the rows.

        A `mapped` engine must stay, since another would be a private copy.
        """
        metric = replace(metric, transform=metric.transform.with_arrays(fields["transform"]))
        kind = ENGINES[fields["name"]]
        saved.require(storage.name == kind.storage_name, "engine's rows")
        try:
            engine = kind.from_arrays(fields["arrays"], storage, metric)
        except MemoryError:  # for another processor's codes
            return cls(Plan(FlatEngine(storage, metric)))
        if mapped or fields["tree_work"] is None:
            return cls(Plan(engine))
        scans = tuple(fields["untried_scans"])
        return cls(Plan(engine, float(fields["tree_work"]), scans, int(fields["staged_for"])))


def _search(engine: Searcher, hidden: Tombstones, query: Query, counts: Longs) -> Neighbors:
    """Find the k nearest. With `counts` to fill, short results need not be padded."""
    if query.tombstones is not hidden:
        query = query._replace(tombstones=hidden)
    results = Results.empty(query.size, query.k, counts)
    is_whole = query.is_self_query and query.size == engine.storage.row_count
    is_whole &= not (len(query.radii) or hidden.version[0])
    if is_whole and isinstance(engine, CascadeEngine) and self_join.pays(engine, query.k):
        _search_each_pair_once(engine, query, results)
    else:
        _search_in_rounds(engine, query, results)
    return Neighbors(results.distances, results.rows)


def _search_in_rounds(engine: Searcher, query: Query, results: Results) -> None:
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
    engine: Searcher, query: Query, block: slice, results: Results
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
        parts = min(threads, engine.costs.rows // max(_LEAST_SHARE, 16 * k))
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
