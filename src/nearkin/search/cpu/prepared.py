"""A prepared query: a task's working space and argument blocks, kept for more queries like it.

Allocating those and filling the blocks takes ten times as long as finding a few neighbours. So, as
a database does with a prepared statement, an index keeps them, and only copies each new query in.
"""

from nearkin.arrays import Array
from nearkin.search.backend import Backend
from nearkin.search.cpu.backend import CpuBackend
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.metrics.user_defined import UserMetric
from nearkin.search.query import Query
from nearkin.search.results import Neighbors
from nearkin.search.storage import DenseStorage
from nearkin.search.validation import is_plainly_fine


class PreparedQuery:
    """One thread at a time may use it."""

    def __init__(self, engine: Engine, query: Query) -> None:
        task = Task.alone(query)
        self.metric = engine.metric
        batch = engine.make_batch(task, engine.metric)
        self.values, self.points, self.errors, _, _ = batch.queries
        self.distances, self.rows, _ = batch.results
        self.run = engine.bind(batch, task.share)

    @classmethod
    def of(cls, backend: Backend, count: int, k: int) -> "PreparedQuery | None":
        """Prepare for `count` queries, if one task on the calling thread answers them well."""
        if not isinstance(backend, CpuBackend) or not backend.suits_one_task(count, k):
            return None
        engine = backend.engine
        if type(engine.storage) is not DenseStorage or isinstance(engine.metric, UserMetric):
            return None
        return cls(engine, Query(DenseStorage.zeros(count, engine.storage.columns), k))

    def search(self, asked: Array, name: str) -> Neighbors | None:
        """Return None for queries that need the full checks."""
        values = self.values
        values[...] = asked
        if not is_plainly_fine(values):
            return None
        if self.points is not values:
            if self.metric.spec.check is not None:
                self.metric.spec.check(values, name)
            self.points[:], self.errors[:] = self.metric.transform_queries(values)
        self.run()
        return tuple.__new__(Neighbors, (self.distances.copy(), self.rows.copy()))
