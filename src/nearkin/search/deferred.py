"""Spare small jobs the compiler.

Starting Numba takes most of a second, and its first compile much longer. So until a process has
done about that much searching, a small index runs the metric's own formula on NumPy arrays, which
gives the same bits. Once anything has needed a kernel, every index uses its engine.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.exhaustive import Exhaustive
from nearkin.search.metrics import formulas, unbounded
from nearkin.search.metrics.groups import Columns
from nearkin.search.metrics.metric import Metric
from nearkin.search.request import Request
from nearkin.search.searcher import Searcher
from nearkin.search.validation import is_sparse, storage_dtype

# The others call the C library, whose last bits NumPy's own functions need not share.
_FORMULAS = (
    *(formulas.Euclidean, formulas.SquaredEuclidean, formulas.Manhattan, formulas.Chebyshev),
    *(formulas.Cosine, formulas.Correlation, formulas.Hamming),
    *(unbounded.NanEuclidean, unbounded.Canberra, unbounded.BrayCurtis),
)
_MOST_VALUES = 1 << 18
_BLOCK_PAIRS = 1 << 14  # a formula's few arrays then stay in cache
_FOR_A_CALL, _FOR_A_COLUMN, _FOR_A_PAIR, _FOR_A_VALUE = 1e5, 5e3, 10, 2.5  # nanoseconds


class _Allowance:
    """The nanoseconds that this process may yet spend searching without kernels."""

    left = 5e8

    def spend(self, nanoseconds: float) -> bool:
        self.left -= nanoseconds
        return self.left > 0


ALLOWANCE = _Allowance()


class Deferred(NamedTuple):
    rows: NDArray[Any]  # a column at a time
    metric: Metric
    build: Callable[[Any, Metric], Searcher]
    open_rows: int
    built: list[Searcher]  # empty until it is needed
    allowed: Any = None

    @property
    def algorithm(self) -> str:
        """Name the engine that larger jobs get, which takes building it."""
        return self._engine().algorithm

    def among(self, allowed: NDArray[np.bool_]) -> "Deferred":
        return self._replace(allowed=allowed, open_rows=int(np.count_nonzero(allowed)))

    def nearest(self, request: Request, k: int, threads: int) -> tuple[Any, Any]:
        return self._serving(request).nearest(request, k, threads if self.built else 1)

    def within(self, request: Request, threads: int) -> tuple[Any, Any]:
        return self._serving(request).within(request, threads if self.built else 1)

    def own_rows(self) -> Request:
        return Request(self.rows, np.arange(len(self.rows)))

    def _serving(self, request: Request) -> Searcher | Exhaustive:
        if not self.built:
            rows, columns = self.rows.shape
            each = rows * (_FOR_A_PAIR + _FOR_A_VALUE * columns)
            if ALLOWANCE.spend(_FOR_A_CALL + _FOR_A_COLUMN * columns + request.size * each):
                return Exhaustive(self._distances, _BLOCK_PAIRS // rows, self.allowed)
        return self._engine() if self.allowed is None else self._engine().among(self.allowed)

    def _engine(self) -> Searcher:
        if not self.built:
            self.built.append(self.build(self.rows, self.metric))
        return self.built[0]

    def _distances(self, queries: Any) -> Any:
        queries = np.array(queries.toarray() if is_sparse(queries) else queries, np.float64)
        with np.errstate(all="ignore"):
            return self.metric.gauge.formula.measure(Columns(self.rows.T), queries.T[:, :, None])


def deferring(rows: Any, metric: Metric, build: Callable[[Any, Metric], Searcher]) -> Searcher:
    """Build now, or wait and see whether that is needed."""
    small = isinstance(metric.gauge.formula, _FORMULAS) and rows.size <= _MOST_VALUES
    if ALLOWANCE.spend(0 if small else np.inf):
        return Deferred(
            np.array(rows, storage_dtype(rows), order="F"), metric, build, len(rows), []
        )
    return build(rows, metric)
