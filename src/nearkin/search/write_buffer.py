"""The latest rows added to an index. They are few, so they are scanned without an engine."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Matrix
from nearkin.kernels.flat_scan import scan_write_buffer
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.search.metrics.metric import Metric
from nearkin.search.results import Neighbors
from nearkin.search.storage import DenseStorage


class WriteBuffer(NamedTuple):
    """Rows with consecutive ids. Appending writes past `size`, which older holders never read."""

    values: Floats  # columns x capacity, and a panel to spare
    first_id: int
    size: int = 0

    @classmethod
    def empty(cls, columns: int, capacity: int, first_id: int) -> "WriteBuffer":
        return cls(np.zeros((columns, capacity + PANEL_ROWS)), first_id)

    @property
    def room(self) -> int:
        return self.values.shape[1] - PANEL_ROWS - self.size

    def appended(self, rows: Array) -> "WriteBuffer":
        self.values[:, self.size : self.size + len(rows)] = rows.T
        return WriteBuffer(self.values, self.first_id, self.size + len(rows))

    def table(self, dtype: np.dtype[np.floating]) -> Array:
        """Return the rows, as `dtype` if that loses nothing."""
        rows = self.values[:, : self.size].T
        with np.errstate(over="ignore"):
            narrow = rows.astype(dtype)
        return narrow if np.array_equal(narrow, rows, equal_nan=True) else rows

    def search_into(self, found: Neighbors, queries: Matrix, metric: Metric) -> None:
        """Put any of these rows that are near enough into the results from the other rows."""
        _, values = DenseStorage.as_queries(queries)
        spill = np.empty(PANEL_ROWS)
        with metric.in_use() as lent:
            scan_write_buffer(lent.formula, *self, values, found.distances, found.indices, spill)
