"""A prepared query: a task's working space and argument blocks, kept for more queries like it.

Allocating those and filling the blocks takes ten times as long as finding a few neighbours. So, as
a database does with a prepared statement, a backend keeps them, and only copies each new query in.
One thread at a time may use each.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.arrays import Array, Longs
from nearkin.kernels.tombstones import Tombstones
from nearkin.search.cpu.bits import BitEngine
from nearkin.search.cpu.engine import RefiningEngine, Task
from nearkin.search.cpu.listed import ListedScan
from nearkin.search.cpu.zero_queries import ties_at_zero
from nearkin.search.metrics.transforms import Transform
from nearkin.search.query import Query
from nearkin.search.results import Neighbors
from nearkin.search.validation import is_plainly_fine


class PreparedQuery:
    """It serves every version of one segment's tombstones. A `listed` one serves any filter."""

    def __init__(
        self, engine: RefiningEngine, shape: tuple[int, ...], k: int, stamps: Array, listed: bool
    ) -> None:
        self.metric, self.values = engine.metric, np.zeros(shape)
        self.version = np.zeros(1, np.int64)
        self.known_version: Longs | None = None
        self.run: Callable[..., Any]
        task = Task.alone(Query(self.values, k, tombstones=Tombstones(stamps, self.version)))
        self.distances, self.rows, _ = task.results
        self.transforms = not listed and type(engine.metric.transform) is not Transform
        self.ties_at_zero = ties_at_zero(engine.metric, engine.storage)
        if listed:
            self.run = ListedScan(engine.storage, engine.metric, task).run
        else:
            batch = engine.make_batch(task, engine.metric)
            _, self.points, self.errors, _, _ = batch.queries
            self.run = engine.bind(batch, task.share)

    def search(
        self, asked: Array, tombstones: Tombstones, allowed: Longs | None
    ) -> Neighbors | None:
        """Return None for queries that need the full checks, or that are all zeros."""
        values, metric = self.values, self.metric
        values[...] = asked
        if not is_plainly_fine(values):
            return None
        if metric.spec.check is not None:
            try:
                metric.spec.check(values, "")
            except ValueError:
                return None
        if self.transforms:
            if self.ties_at_zero and not np.count_nonzero(values):
                return None
            self.points[:], self.errors[:] = metric.transform_queries(values)
        if tombstones.version is not self.known_version:
            self.version[:] = self.known_version = tombstones.version
        if allowed is None:
            self.run()
        else:
            self.run(allowed)
        return tuple.__new__(Neighbors, (self.distances.copy(), self.rows.copy()))


class PreparedBits:
    """The same, without a filter, for queries of the rows' own dtype, which need no checks."""

    def __init__(self, engine: BitEngine, queries: Array, k: int, stamps: Array) -> None:
        self.version = np.zeros(1, np.int64)
        task = Task.alone(Query(queries, k, tombstones=Tombstones(stamps, self.version)))
        self.distances, self.rows, _ = task.results
        self.packed, self.run = engine.bind(task)

    def search(self, asked: Array, tombstones: Tombstones, _allowed: Longs | None) -> Neighbors:
        self.packed[...] = np.packbits(asked, axis=1) if asked.dtype == bool else asked
        self.version[:] = tombstones.version
        self.run()
        return Neighbors(self.distances.copy(), self.rows.copy())
