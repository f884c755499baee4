"""Pick neighbours, in NumPy, from blocks of the matrix of all distances."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Mask, Matrix, is_sparse
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.query import Query
from nearkin.search.results import Hits, Neighbors, merge_hits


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
