"""Search among a few listed rows, by measuring each where it lies.

That needs nothing of an engine but its storage, and takes no time for the rows that are not listed.
"""

import numpy as np

from nearkin.arrays import Longs
from nearkin.kernels.exact import REFINED_AT_ONCE
from nearkin.kernels.listed_scan import BLOCK_ROWS, Listed, scan_listed
from nearkin.kernels.top_k import Heaps
from nearkin.search.cpu.engine import Engine, Searcher, Task
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import Storage

_CALL_ROWS = 4096  # the kernel returns after so many, so that a search can be cancelled


class ListedScan:
    """The working space for a task's queries. It serves any number of lists, one at a time."""

    def __init__(self, storage: Storage, metric: Metric, task: Task) -> None:
        query = task.query
        _, self.values = storage.as_queries(query.values())
        self.rows, self.cancelled = np.empty(_CALL_ROWS, np.int64), task.cancelled
        # In three dimensions, as a list of candidates is, so that one variant measures both.
        positions = np.zeros((1, 1, BLOCK_ROWS + REFINED_AT_ONCE), np.int32)
        distances = np.empty(BLOCK_ROWS)
        measure = storage.bind_measure(metric.formula, self.values, positions, distances)
        listed = Listed(self.rows, storage.positions(), positions.ravel(), distances, measure)
        heaps = Heaps.empty(query.k, query.radii, task.destinations)
        self.scan = scan_listed.bind(listed, heaps, task.results)

    def run(self, rows: Longs) -> None:
        for first in range(0, len(rows) or 1, _CALL_ROWS):
            count = min(len(rows) - first, _CALL_ROWS)
            self.rows[:count] = rows[first : first + count]
            self.scan(count, first == 0, first + count == len(rows))
            if self.cancelled[0]:
                return


class ListedSearcher(Searcher):
    """Some of an engine's rows."""

    most_queries = 32

    def __init__(self, engine: Engine, rows: Longs, queries: int) -> None:
        super().__init__(engine.storage, engine.metric, engine.costs._replace(rows=len(rows)))
        self.engine, self.rows, self.queries = engine, rows, queries

    def search(self, task: Task) -> None:
        with self.metric.in_use() as metric:
            ListedScan(self.storage, metric, task).run(
                self.rows[slice(*task.share.of(len(self.rows)))]
            )

    def estimate_cost(self, k: int) -> float:
        return listed_cost(self.engine, len(self.rows), self.queries, k)


def listed_cost(engine: Engine, rows: int, queries: int, k: int) -> float:
    """Guess the nanoseconds for each of some queries. A sparse row's cost includes its fetching."""
    storage, sharing = engine.storage, min(queries, ListedSearcher.most_queries)
    row_bytes = storage.columns * storage.dtype.itemsize if storage.name == "dense" else 0
    return engine.costs._replace(rows=rows).listed_query(k, sharing, row_bytes)
