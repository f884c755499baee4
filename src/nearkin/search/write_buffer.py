"""The latest rows of an index. They are few, so they are scanned without an engine."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs, Matrix
from nearkin.kernels.flat_scan import scan_write_buffer
from nearkin.kernels.id_table import enter_rows
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.tombstones import Tombstones
from nearkin.search.ids import RowIds, empty_table
from nearkin.search.metrics.metric import Metric
from nearkin.search.query import NO_RADII
from nearkin.search.results import Neighbors
from nearkin.search.storage import DenseStorage
from nearkin.search.validation import storage_dtype

_MOST_QUERIES, _MOST_K = 16, 256  # a larger search repays an engine for these rows


def suits_buffer(queries: int, k: int) -> bool:
    return queries <= _MOST_QUERIES and k <= _MOST_K


class WriteBuffer(NamedTuple):
    """Appending writes past `ids.size`, which older holders never read."""

    values: Floats  # columns x capacity, and a panel to spare
    dtype: np.dtype[Any]  # one that holds all the rows as they came
    ids: RowIds
    enter: BoundKernel  # enters a span of rows in the table of ids
    prepared: dict[tuple[int, ...], Any]  # for the last shape of results, unless a thread has it

    @classmethod
    def empty(cls, columns: int, capacity: int) -> "WriteBuffer":
        padded, table = capacity + PANEL_ROWS, empty_table(capacity)
        ids = RowIds.of(table, 0, padded)
        return cls(np.zeros((columns, padded)), np.dtype(bool), ids, enter_rows.bind(table), {})

    @property
    def room(self) -> int:
        return self.values.shape[1] - PANEL_ROWS - self.ids.size

    def appended(self, rows: Array, ids: Longs) -> "WriteBuffer":
        table, start, tombstones, live_count, stamped = self.ids
        stop = start + len(ids)
        self.values[:, start:stop], table.ids[start:stop] = rows.T, ids
        self.enter(start, stop)
        longer = RowIds(table, stop, tombstones, live_count + len(ids), stamped)
        dtype = np.promote_types(self.dtype, rows.dtype)
        return WriteBuffer(self.values, dtype, longer, self.enter, self.prepared)

    def take(self, rows: Longs) -> Array:
        taken = self.values.T[rows]
        return taken.astype(storage_dtype(np.empty(0, self.dtype)), copy=False)

    def search_into(
        self,
        found: Neighbors,
        queries: Matrix,
        radii: Floats,
        allowed: Longs | None,
        metric: Metric,
    ) -> None:
        """Put any of these rows that are near enough into the results from the other rows."""
        _, values = DenseStorage.as_queries(queries)
        tombstones = self.ids.tombstones
        if allowed is not None:
            if len(rows := self.ids.rows_among(allowed)) == 0:
                return
            tombstones = Tombstones.on_all_but(rows, self.ids.size + PANEL_ROWS)
        with metric.in_use() as lent:
            scan = self._bind(lent, tombstones, values, radii.copy(), found)
            scan(self.ids.size, int(tombstones.version[0]))

    def search_prepared(self, found: Neighbors, queries: Array, metric: Metric) -> None:
        """Do the same for plain queries of a built-in metric, with a kernel that is kept bound."""
        shape = found.indices.shape
        if (prepared := self.prepared.pop(shape, None)) is None:
            self.prepared.clear()
            values, own = np.empty(queries.shape), Neighbors.padding(*shape)
            prepared = values, own, self._bind(metric, self.ids.tombstones, values, NO_RADII, own)
        values, (distances, ids), scan = prepared
        values[...], distances[...], ids[...] = queries, found.distances, found.indices
        scan(self.ids.size, self.ids.removed_count)
        found.distances[...], found.indices[...] = distances, ids
        self.prepared[shape] = prepared

    def _bind(
        self,
        metric: Metric,
        tombstones: Tombstones,
        values: Floats,
        radii: Floats,
        found: Neighbors,
    ) -> BoundKernel:
        buffer, spill = (self.values, self.ids.table.ids, tombstones.stamps), np.empty(PANEL_ROWS)
        return scan_write_buffer.bind(metric.formula, buffer, values, radii, *found, spill)
