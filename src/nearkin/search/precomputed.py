"""Search among distances that the caller works out, with the methods and tie rule of `Index`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.parallel import thread_count
from nearkin.search.asking import check_k, check_mask, check_radii
from nearkin.search.exhaustive import Exhaustive
from nearkin.search.request import Request
from nearkin.search.results import Neighbors
from nearkin.search.validation import is_sparse

_BLOCK_VALUES = 1 << 20


class Precomputed:
    """Rows whose distances are given, or come from `pairwise(queries, rows)` a block at a time.

    Without `pairwise`, a query is itself a line of distances to the stored rows. If it is sparse,
    only its stored entries, zeros included, can be neighbours.
    """

    def __init__(
        self, X: Any, n_jobs: int | None, pairwise: Callable[..., Any] | None = None
    ) -> None:
        self._table, self.n_jobs, self._pairwise = X.copy(), n_jobs, pairwise

    def __len__(self) -> int:
        return self._table.shape[0]

    @property
    def shape(self) -> tuple[int, int]:
        return self._table.shape

    def stored_rows(self) -> Any:
        return self._table.copy()

    def query(self, Q: Any, k: int, *, allowed: Any = None) -> Neighbors:
        """Return the `k` nearest, padded with infinity and -1 where a query has fewer."""
        k = check_k(k, len(self), own_row_left_out=Q is None)
        request = self._request(Q)
        return Neighbors(*self._among(allowed, request).nearest(request, k, self._threads()))

    def query_radius(self, Q: Any, r: Any, *, allowed: Any = None) -> Neighbors:
        request = self._request(Q)
        request = request._replace(radii=check_radii(r, request.size))
        return Neighbors(*self._among(allowed, request).within(request, self._threads()))

    def _request(self, Q: Any) -> Request:
        return Request(self._table, own_rows=np.arange(len(self))) if Q is None else Request(Q)

    def _among(self, allowed: Any, request: Request) -> Exhaustive:
        width = len(self)
        if self._pairwise is None and is_sparse(request.table):
            width = request.table.nnz // max(request.size, 1) + 1
        return Exhaustive(self._lines_of, _BLOCK_VALUES // width, check_mask(allowed, len(self)))

    def _lines_of(self, queries: Any) -> Any:
        return queries if self._pairwise is None else self._pairwise(queries, self._table)

    def _threads(self) -> int:
        return 1 if self._pairwise else thread_count(self.n_jobs)
