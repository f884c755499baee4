"""Search among distances that the caller works out, with the methods and tie rule of `Index`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.arrays import Matrix, is_sparse
from nearkin.search.distance_matrix import DistanceMatrixSearch
from nearkin.search.id_validation import check_mask
from nearkin.search.query import Query
from nearkin.search.results import Neighbors, collect_hits, leave_out_own_rows
from nearkin.search.validation import check_k, check_radii
from nearkin.threads import thread_count

_BLOCK_VALUES = 1 << 20  # distances that a thread holds at once: 8 MB


class Precomputed:
    """Rows whose distances are given, or come from `pairwise(queries, rows)` a block at a time.

    Without `pairwise`, a query is itself a row of distances to the stored rows. If it is sparse,
    only its stored entries, zeros included, can be neighbours.
    """

    def __init__(
        self, X: Matrix, n_jobs: int | None, pairwise: Callable[..., Matrix] | None = None
    ) -> None:
        self.n_jobs = n_jobs
        self._table = X.copy()
        self._pairwise = pairwise

    def __len__(self) -> int:
        return self._table.shape[0]

    @property
    def shape(self) -> tuple[int, int]:
        return self._table.shape

    def stored_rows(self) -> Matrix:
        return self._table.copy()

    def query(self, Q: Matrix | None, k: int, *, allowed: Any = None) -> Neighbors:
        """Return the `k` nearest, padded with infinity and -1 where a query has fewer."""
        k = check_k(k, len(self), own_row_left_out=Q is None)
        search, query = self._prepare(Q, allowed)
        if Q is not None:
            return search.search(query._replace(k=k))
        found = search.search(query._replace(k=k + 1))
        return Neighbors(*leave_out_own_rows(np.arange(len(self)), *found))

    def query_radius(self, Q: Matrix | None, r: Any, *, allowed: Any = None) -> Neighbors:
        search, query = self._prepare(Q, allowed)
        parts = search.search_radius(query._replace(radii=check_radii(r, query.size)))
        return collect_hits(parts, query.size, np.arange(len(self)) if Q is None else None)

    def _prepare(self, Q: Matrix | None, allowed: Any) -> tuple[DistanceMatrixSearch, Query]:
        threads = 1 if self._pairwise else thread_count(self.n_jobs)
        query = Query(self._table if Q is None else Q, threads=threads)
        width = len(self)
        if self._pairwise is None and is_sparse(query.table):
            width = query.table.nnz // max(query.size, 1) + 1
        mask = check_mask(allowed, len(self))
        return DistanceMatrixSearch(self._distances_of, _BLOCK_VALUES // width, mask), query

    def _distances_of(self, queries: Matrix) -> Matrix:
        return queries if self._pairwise is None else self._pairwise(queries, self._table)
