"""What every engine offers."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nearkin.arrays import Array, Integers, Longs, Mask
from nearkin.kernels.arguments import Batch, QueryBlock, Refiner, Results, RowShare
from nearkin.kernels.candidates import empty_candidates, list_capacity
from nearkin.kernels.ranking import Ranking, rank_candidates
from nearkin.kernels.sorting import RUN
from nearkin.search.cpu.cost_model import CostModel
from nearkin.search.metrics.metric import Metric
from nearkin.search.query import Query
from nearkin.search.storage import Storage

BRIEF_NANOSECONDS = 5e8  # the longest that Ctrl-C may have to wait
_LIST_ENTRIES = 1 << 19  # places for candidates, in each thread: 6 MB


class Task(NamedTuple):
    """Queries for one thread, and where their answers go."""

    query: Query
    results: Results
    destinations: Longs
    share: RowShare = RowShare()
    cancelled: Array = np.zeros(1, np.uint8)  # this one is never set

    @classmethod
    def alone(cls, query: Query) -> "Task":
        """Make the only task of a search, with results of its own."""
        return cls(query, Results.empty(query.size, query.k), np.arange(query.size))


class Searcher(ABC):
    """One way to search some stored rows, a task at a time."""

    most_queries = 240  # in a task; more gain nothing from sharing a pass
    least_round: ClassVar[int] = 1024  # queries for each thread that are put in order at once

    def __init__(self, storage: Storage, metric: Metric, costs: CostModel | None = None) -> None:
        self.storage = storage
        self.metric = metric
        self.costs = costs or CostModel.of(metric, storage.table())
        self._last_cost = 0, 0.0

    @abstractmethod
    def search(self, task: Task) -> Any:
        """Answer a task's queries on the calling thread."""

    @abstractmethod
    def estimate_cost(self, k: int) -> float:
        """Guess the nanoseconds that one query takes on one core."""

    def cost(self, k: int) -> float:
        """Return `estimate_cost(k)`, remembering the last: it takes as long as a quick search."""
        last_k, cost = self._last_cost
        if last_k != k:
            cost = self.estimate_cost(k)
            self._last_cost = k, cost
        return cost

    def is_brief(self, queries: int) -> bool:
        """Tell whether kernels are sure to return soon enough for Ctrl-C."""
        return queries * self.costs.worst_query() < BRIEF_NANOSECONDS

    def queries_per_task(self, k: int) -> int:
        fitting = _LIST_ENTRIES // list_capacity(k, self.storage.position_count)
        return max(1, min(self.most_queries, fitting))

    def best_order(self, query: Query) -> Integers | None:
        """Return the order in which these queries are best searched, if it matters."""
        return None


class Engine(Searcher):
    """An engine with a layout of its own, which never changes once built, and can be saved."""

    name: ClassVar[str]
    storage_name: ClassVar[str] = "dense"
    algorithm: ClassVar[str] = "brute"  # as users know it

    def restricted(self, allowed: Mask) -> Self:
        """Return an engine on the same layout that finds only the `allowed` rows."""
        restricted = copy.copy(self)
        restricted.storage = self.storage.restricted(allowed)
        return restricted

    @abstractmethod
    def to_arrays(self) -> dict[str, Any]:
        """Give up the layout, without the storage, as uncopied arrays and plain values."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        """Take back what `to_arrays` gave, and check it with the functions of `saved`."""


class RefiningEngine(Engine):
    """An engine that finds candidates by cheap bounds, and refines them by the exact formula."""

    one_query_at_a_time: ClassVar[bool] = False

    @abstractmethod
    def bind(self, batch: Batch, share: RowShare) -> Callable[[], Any]:
        """Allocate for a batch. Each call of the result answers the queries that it then holds."""

    def search(self, task: Task) -> Any:
        with self.metric.in_use() as metric:
            return self.bind(self.make_batch(task, metric), task.share)()

    def make_batch(self, task: Task, metric: Metric) -> Batch:
        """Convert a task's queries to points, and allocate the working space for them."""
        storage, query = self.storage, task.query
        matrix, values = storage.as_queries(query.values())
        points, errors = metric.transform_queries(matrix)
        queries = QueryBlock(values, points, errors, query.radii.copy(), task.destinations)
        slots = 1 if self.one_query_at_a_time else len(task.destinations)
        layout = storage.rows, storage.masked, storage.next_duplicate, query.tombstones
        lists = empty_candidates(slots, query.k, metric.bounds, layout)
        sorting = 2 * (lists.entries.shape[2] + RUN)
        distances, labels = np.empty(sorting), np.zeros(sorting, np.int64)  # see `sort_results`
        ranking = Ranking(
            storage.bind_measure(metric.formula, values, lists.entries, distances),
            lists.entries,
            storage.rows,
            storage.next_duplicate,
            query.tombstones,
            distances,
            labels,
            queries.radii,
            queries.destinations,
        )
        refiner = Refiner(rank_candidates.bind(ranking, task.results), distances, labels)
        return Batch(queries, lists, refiner, task.results, task.cancelled)
