"""Answer small, repeated queries with little more than the search itself.

Checking a call, allocating for it and resolving its kernel's types take longer than finding a few
neighbours. So once calls of one shape keep coming, all of that is done once, at a *desk*.
"""

from typing import Any

import numpy as np

from nearkin.search.auto import Choice
from nearkin.search.collecting.batch import Found
from nearkin.search.deferred import Deferred
from nearkin.search.engines.engine import Engine, Job
from nearkin.search.metrics.metric import Metric
from nearkin.search.request import Request
from nearkin.search.running import WORTH_A_THREAD, make_queries
from nearkin.search.runtime.compiling import bound
from nearkin.search.segments import Segment
from nearkin.search.validation import is_plainly_fine

_CALLS_FIRST = 8  # a desk takes about as long to set up as these
_MOST_VALUES, _MOST_SHAPES = 1 << 13, 8


class _Desk:
    def __init__(self, engine: Engine, queries: Any, k: int) -> None:
        self.metric, self.found = engine.metric, Found.empty(len(queries), k)
        self.queries = make_queries(self.metric, Request(queries.copy()), np.arange(len(queries)))
        self.search = engine.plan(Job(self.metric.gauge, self.queries, self.found), bound)

    def answer(self, asked: Any, name: str) -> tuple[Any, Any] | None:
        """Return None for queries that need the full checks."""
        values, points, slack = self.queries[:3]
        values[...] = asked
        if not is_plainly_fine(values):
            return None
        if points is not values:
            if self.metric.check is not None:
                self.metric.check(values, name)
            _, points[...], slack[...] = self.metric.prepare(values)
        self.search()
        return self.found.distances.copy(), self.found.rows.copy()


class Desks:
    """The desks for one segment. A thread takes a desk out while it uses it."""

    def __init__(self) -> None:
        self._free: dict[Any, _Desk] = {}
        self._calls: dict[Any, int] = {}

    def answer(self, queries: Any, k: int, name: str) -> tuple[Any, Any] | None:
        key = queries.shape, queries.dtype, k
        if (desk := self._free.pop(key, None)) is None:
            return None
        found = desk.answer(queries, name)
        self._free[key] = desk
        return found

    def note(self, segment: Segment, queries: Any, k: int) -> None:
        """Count a call that was answered the long way, and open a desk if it is time."""
        key = queries.shape, queries.dtype, k
        if len(self._calls) > _MOST_SHAPES:
            self._calls, self._free = {}, {}
        self._calls[key] = calls = self._calls.get(key, 0) + 1
        if calls % _CALLS_FIRST == 0 and (engine := _engine_for(segment, queries, k)):
            self._free[key] = _Desk(engine, queries, k)


def _engine_for(segment: Segment, queries: Any, k: int) -> Engine | None:
    """Return the engine, if it alone gives the segment's answer, and on one thread."""
    searcher, count = segment.whole, len(queries)
    searcher = searcher.built[0] if isinstance(searcher, Deferred) and searcher.built else searcher
    if not isinstance(searcher, Choice) or segment.ids is not None or segment.alive is not None:
        return None
    engine = searcher.engine
    small = 0 < queries.size <= _MOST_VALUES and count <= engine.queries_per_job(k)
    quick = count * engine.cost(k) < 5 * WORTH_A_THREAD and engine.is_brief(count)
    plain = type(engine.metric) is Metric and queries.dtype.kind != "O"  # not sparse, or a user's
    return engine if small and quick and plain else None
