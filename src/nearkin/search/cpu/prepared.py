"""Prepared queries: answer small, repeated calls with little more than the search itself.

Checking a call, allocating for it and resolving its kernel's types take longer than finding a few
neighbours. So once calls of one shape keep coming, all of that is done once, as a database does for
a prepared statement.
"""

from typing import Any

from nearkin.arrays import Array
from nearkin.search.backend import Backend
from nearkin.search.cpu.backend import WORTH_A_THREAD, CpuBackend
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.metrics.user_defined import UserMetric
from nearkin.search.query import Query
from nearkin.search.results import Neighbors
from nearkin.search.storage import DenseStorage
from nearkin.search.validation import FEW_VALUES, is_plainly_fine

_CALLS_FIRST = 8  # preparing takes about as long as these
_MOST_SHAPES = 8  # bounds the memory held for callers whose shapes keep changing


class _PreparedQuery:
    def __init__(self, engine: Engine, queries: Array, k: int) -> None:
        task = Task.alone(Query(queries.copy(), k))
        self.metric = engine.metric
        self.batch = engine.make_batch(task, engine.metric)
        self.run = engine.bind(self.batch, task.share)

    def search(self, asked: Array, name: str) -> Neighbors | None:
        """Return None for queries that need the full checks."""
        queries, results = self.batch.queries, self.batch.results
        values = queries.values
        values[...] = asked
        if not is_plainly_fine(values):
            return None
        if queries.points is not values:
            if self.metric.spec.check is not None:
                self.metric.spec.check(values, name)
            queries.points[:], queries.absolute_errors[:] = self.metric.transform_queries(values)
        self.run()
        return tuple.__new__(Neighbors, (results.distances.copy(), results.rows.copy()))


class PreparedQueries:
    """Those for one backend. A thread takes one out while it uses it."""

    def __init__(self) -> None:
        self.idle: dict[tuple[Any, ...], _PreparedQuery] = {}
        self._calls: dict[tuple[Any, ...], int] = {}

    def search(self, queries: Any, k: int, name: str) -> Neighbors | None:
        key = queries.shape, queries.dtype, k
        if (prepared := self.idle.pop(key, None)) is None:
            return None
        found = prepared.search(queries, name)
        self.idle[key] = prepared
        return found

    def count_call(self, backend: Backend, queries: Any, k: int) -> None:
        """Count a call that was answered the long way, and prepare for its like if it is time."""
        key = queries.shape, queries.dtype, k
        if len(self._calls) > _MOST_SHAPES:
            self._calls, self.idle = {}, {}
        self._calls[key] = calls = self._calls.get(key, 0) + 1
        if calls % _CALLS_FIRST == 0 and (engine := _reusable_engine(backend, queries, k)):
            self.idle[key] = _PreparedQuery(engine, queries, k)


def _reusable_engine(backend: Backend, queries: Array, k: int) -> Engine | None:
    """Return the engine, if one task on the calling thread answers such queries well."""
    if not isinstance(backend, CpuBackend) or queries.dtype.kind == "O":
        return None
    engine, count = backend.engine, len(queries)
    is_small = 0 < queries.size <= FEW_VALUES and count <= engine.queries_per_task(k)
    is_quick = count * engine.cost(k) < 5 * WORTH_A_THREAD and engine.is_brief(count)
    is_plain = type(engine.storage) is DenseStorage and not isinstance(engine.metric, UserMetric)
    return engine if is_small and is_quick and is_plain else None
