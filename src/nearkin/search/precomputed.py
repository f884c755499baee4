"""Pick neighbours, in NumPy, from blocks of the matrix of all distances."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Mask, Matrix, is_sparse
from nearkin.parallel import block_slices, run_tasks, thread_count
from nearkin.search.query import Query
from nearkin.search.results import Hits, Neighbors, collect_hits, leave_out_own_rows, merge_hits
from nearkin.search.validation import check_k, check_mask, check_radii

_BLOCK_VALUES = 1 << 20  # distances that a thread holds at once: 8 MB


class DistanceMatrixSearch(NamedTuple):
    """In a sparse matrix, only the stored entries, zeros included, can be neighbours."""

    distances_of: Callable[[Matrix], Matrix]  # from some queries' values, queries x rows
    block_queries: int
    allowed: Mask | None = None

    def search(self, query: Query) -> Neighbors:
        found = Neighbors.padding(query.size, query.k)

        def answer(block: slice) -> None:
            hits = self._hits(query, block, query.k)
            starts = hits.counts.cumsum() - hits.counts
            ranks = np.arange(len(hits.rows)) - starts.repeat(hits.counts)
            kept = ranks < query.k
            places = hits.queries.repeat(hits.counts)[kept], ranks[kept]
            found.distances[places], found.indices[places] = hits.distances[kept], hits.rows[kept]

        run_tasks(answer, block_slices(query.size, self.block_queries), query.threads)
        return found

    def search_radius(self, query: Query) -> list[Hits]:
        blocks = block_slices(query.size, self.block_queries)
        return run_tasks(lambda block: self._hits(query, block, None), blocks, query.threads)

    def _hits(self, query: Query, block: slice, k: int | None) -> Hits:
        """List the rows within the radii, and in a dense matrix no farther than the k-th."""
        query = query.take(block)
        matrix = self.distances_of(query.values())
        radii = query.radii if len(query.radii) else np.full(query.size, np.inf)
        if is_sparse(matrix):
            finders = np.arange(query.size).repeat(np.diff(matrix.indptr))
            rows, distances = matrix.indices.astype(np.int64), matrix.data.astype(np.float64)
            kept = distances <= radii[finders]
            if self.allowed is not None:
                kept &= self.allowed[rows]
            finders, rows, distances = finders[kept], rows[kept], distances[kept]
        else:
            matrix = np.array(matrix, np.float64)
            if np.isnan(matrix).any():
                raise ValueError("The metric returned NaN for a pair of rows.")
            if self.allowed is not None:
                matrix[:, ~self.allowed] = np.nan  # sorts last, and is within no radius
            if k is not None:
                radii = np.fmin(radii, np.partition(matrix, k - 1, axis=1)[:, k - 1])
            finders, rows = np.nonzero(matrix <= radii[:, None])
            distances = matrix[finders, rows]
        counts = np.bincount(finders, minlength=query.size)
        hits = merge_hits([Hits(np.arange(query.size), counts, distances, rows)], query.size)
        return hits._replace(queries=hits.queries + block.start)


class Precomputed:
    """Rows whose distances are given, or come from `pairwise(queries, rows)` a block at a time.

    It has the methods and the tie rule of `Index`. Without `pairwise`, a query is itself a row of
    distances to the stored rows.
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
