"""Spare small jobs the compiler.

Starting Numba takes most of a second, and its first compile much longer. So until a process has
done about that much searching, a small index runs the metric's own formula on NumPy arrays, which
gives the same bits. Once anything has needed a kernel, every index uses its engine.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Mask, Matrix, as_dense, is_sparse
from nearkin.kernels.panels import NumpyPanel
from nearkin.search.backend import Backend
from nearkin.search.distance_matrix import DistanceMatrixSearch
from nearkin.search.metrics.metric import Metric
from nearkin.search.query import Query
from nearkin.search.results import Hits, Neighbors
from nearkin.search.validation import storage_dtype

_MOST_VALUES = 1 << 18  # a few hundred queries on more would spend the whole budget
_BLOCK_PAIRS = 1 << 14  # a formula's few arrays then stay in cache
_PER_CALL, _PER_COLUMN, _PER_PAIR, _PER_VALUE = 1e5, 5e3, 10, 2.5  # nanoseconds


class _Budget:
    """The nanoseconds that this process may yet spend searching without kernels."""

    left = 5e8

    def spend(self, nanoseconds: float) -> bool:
        self.left -= nanoseconds
        return self.left > 0


NUMPY_BUDGET = _Budget()


class DeferredBackend(NamedTuple):
    rows: Array  # a column at a time
    metric: Metric
    build: Callable[[Matrix, Metric], Backend]
    visible_rows: int
    built: list[Backend]  # empty until it is needed
    allowed: Mask | None = None

    @staticmethod
    def should_serve(rows: Matrix, metric: Metric) -> bool:
        """Tell whether building can wait. If not, the compiler starts, and the budget is gone."""
        is_small = metric.spec.in_numpy and not is_sparse(rows) and rows.size <= _MOST_VALUES
        return NUMPY_BUDGET.spend(0 if is_small else np.inf)

    @classmethod
    def of(cls, rows: Array, metric: Metric, build: Callable[..., Backend]) -> "DeferredBackend":
        return cls(np.array(rows, storage_dtype(rows), order="F"), metric, build, len(rows), [])

    @property
    def algorithm(self) -> str:
        """Name the engine that larger jobs get, which takes building it."""
        return self._built().algorithm

    def restricted(self, allowed: Mask) -> "DeferredBackend":
        return self._replace(allowed=allowed, visible_rows=int(np.count_nonzero(allowed)))

    def search(self, query: Query) -> Neighbors:
        backend, query = self._route(query)
        return backend.search(query)

    def search_radius(self, query: Query) -> Iterable[Hits]:
        backend, query = self._route(query)
        return backend.search_radius(query)

    def stored_rows(self) -> Query:
        return Query(self.rows, selection=np.arange(len(self.rows)))

    def _route(self, query: Query) -> tuple[Backend | DistanceMatrixSearch, Query]:
        if not self.built:
            rows, columns = self.rows.shape
            each = rows * (_PER_PAIR + _PER_VALUE * columns)
            if NUMPY_BUDGET.spend(_PER_CALL + _PER_COLUMN * columns + query.size * each):
                search = DistanceMatrixSearch(self._distances, _BLOCK_PAIRS // rows, self.allowed)
                return search, query._replace(threads=1)
        backend = self._built()
        return backend if self.allowed is None else backend.restricted(self.allowed), query

    def _built(self) -> Backend:
        if not self.built:
            self.built.append(self.build(self.rows, self.metric))
        return self.built[0]

    def _distances(self, queries: Matrix) -> Floats:
        values = np.array(as_dense(queries), np.float64)
        with np.errstate(all="ignore"):
            return self.metric.formula.distances(NumpyPanel(self.rows.T), values.T[:, :, None])
