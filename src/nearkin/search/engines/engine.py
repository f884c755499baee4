"""What every engine offers."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Batch, Found, Queries, list_capacity, make_shortlists
from nearkin.search.engines.costs import Costs
from nearkin.search.metrics.gauge import Gauge
from nearkin.search.metrics.metric import Metric
from nearkin.search.request import Request
from nearkin.search.stored import hide_rows

Binder = Callable[..., Callable[[], Any]]  # (kernel, *arguments)

_BRIEF = 5e8  # nanoseconds
_LIST_ENTRIES = 1 << 19  # shortlist places per thread: 6 MB
_MOST_OPEN = 240  # more queries than this gain nothing from sharing a pass over the rows


class Share(NamedTuple):
    """One of `parts` disjoint shares of the stored rows, for one thread to search."""

    part: int = 0
    parts: int = 1

    def of(self, count: int) -> tuple[int, int]:
        return count * self.part // self.parts, count * (self.part + 1) // self.parts


class Job(NamedTuple):
    """Queries for one thread, and where their answers go."""

    gauge: Gauge
    queries: Queries
    found: Found
    share: Share = Share()
    stop: NDArray[np.uint8] = np.zeros(1, np.uint8)  # this one is never raised

    @property
    def wanted(self) -> int:
        return self.found.rows.shape[1] + bool(len(self.queries.own_rows))


class Engine(ABC):
    """Stored rows, laid out for one kind of search. The layout never changes once built."""

    algorithm: ClassVar[str]
    untried: tuple[Any, ...] = ()  # for a scan: the codings that another batch might prefer

    def __init__(self, stored: Any, metric: Metric, costs: Costs | None = None) -> None:
        self.stored, self.metric = stored, metric
        self.costs = costs or Costs.of(metric, stored.table())
        self._last_cost = 0, 0.0

    def among(self, allowed: NDArray[np.bool_]) -> Self:
        """Return an engine on the same layout that finds only the `allowed` rows."""
        restricted = copy.copy(self)
        restricted.stored = hide_rows(self.stored, allowed)
        return restricted

    @abstractmethod
    def plan(self, job: Job, bind: Binder) -> Callable[[], Any]:
        """Allocate for a job. Each call of the result answers the queries that it then holds."""

    def search(self, job: Job) -> Any:
        """Answer the job's queries on the calling thread."""
        return self.plan(job, functools.partial)()

    def is_brief(self, queries: int) -> bool:
        """Tell whether kernels are sure to return soon enough for Ctrl-C."""
        return queries * self.costs.worst() < _BRIEF

    @abstractmethod
    def cost(self, k: int) -> float:
        """Guess the nanoseconds that one query takes on one core."""

    def known_cost(self, k: int) -> float:
        """Return `cost(k)`, remembering the last: the sums take as long as a quick search."""
        known = self._last_cost
        if known[0] != k:
            self._last_cost = known = k, self.cost(k)
        return known[1]

    def queries_per_job(self, k: int) -> int:
        """Return how many queries one job should hold at most."""
        fitting = _LIST_ENTRIES // list_capacity(k + 1, len(self.stored.rows))
        return max(1, min(_MOST_OPEN, fitting))

    def order(self, request: Request, threads: int) -> NDArray[np.int32] | None:
        """Return the order in which these queries are best searched, if it matters."""
        return None

    def batch(self, job: Job, slots: int) -> Batch:
        """Gather what a kernel needs to search with `slots` queries open at once."""
        lists = make_shortlists(slots, job.wanted, self.stored)
        return Batch(job.gauge, self.stored, job.queries, job.found, lists, job.stop)
