"""Search among distances that the caller works out, with the methods and tie rule of `Index`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search.index import Neighbors
from nearkin.search.runtime.threads import run_tasks, spans, thread_count
from nearkin.search.validation import as_count, as_mask, as_radii, is_sparse

_BLOCK_VALUES = 1 << 20

Entries = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]  # query, row, distance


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
        k = as_count(k, len(self), own_row_left_out=Q is None)
        count = (self._table if Q is None else Q).shape[0]
        found = Neighbors(np.full((count, k), np.inf), np.full((count, k), -1, np.int64))

        def write(block: slice, entries: Entries) -> None:
            queries, rows, distances = entries
            ranks = np.arange(len(queries)) - np.searchsorted(queries, queries)
            places = queries[ranks < k], ranks[ranks < k]
            found.distances[block][places] = distances[ranks < k]
            found.indices[block][places] = rows[ranks < k]

        self._search(Q, as_radii(np.inf, count), k, allowed, write)
        return found

    def query_radius(self, Q: Any, r: Any, *, allowed: Any = None) -> Neighbors:
        count = (self._table if Q is None else Q).shape[0]
        found = Neighbors(np.empty(count, object), np.empty(count, object))

        def write(block: slice, entries: Entries) -> None:
            queries, rows, distances = entries
            cuts = np.searchsorted(queries, np.arange(1, block.stop - block.start))
            for results, flat in zip(found, (distances, rows), strict=True):
                results[block] = np.fromiter(np.split(flat, cuts), object)

        self._search(Q, as_radii(r, count), None, allowed, write)
        return found

    def _search(
        self,
        Q: Any,
        radii: Any,
        k: int | None,
        allowed: Any,
        write: Callable[[slice, Entries], None],
    ) -> None:
        table, mask = self._table if Q is None else Q, as_mask(allowed, len(self))
        width = table.nnz // max(len(radii), 1) + 1 if self._is_graph(table) else len(self)

        def search(block: slice) -> None:
            lines = (
                table[block]
                if self._pairwise is None
                else self._pairwise(table[block], self._table)
            )
            own_rows = np.arange(block.start, block.stop) if Q is None else None
            queries, rows, distances = _candidates(lines, radii[block], k, mask, own_rows)
            order = np.lexsort((rows, distances, queries))
            write(block, (queries[order], rows[order], distances[order]))

        threads = 1 if self._pairwise else thread_count(self.n_jobs)
        run_tasks(search, spans(len(radii), _BLOCK_VALUES // width), threads)

    def _is_graph(self, table: Any) -> bool:
        return self._pairwise is None and is_sparse(table)


def _candidates(lines: Any, radii: Any, k: int | None, mask: Any, own_rows: Any) -> Entries:
    """List the entries that may be neighbours: for dense lines, hardly more than are."""
    if is_sparse(lines):
        queries = np.repeat(np.arange(lines.shape[0]), np.diff(lines.indptr))
        rows, distances = lines.indices.astype(np.int64), lines.data.astype(np.float64)
        kept = distances <= radii[queries]
        if mask is not None:
            kept &= mask[rows]
        if own_rows is not None:
            kept &= rows != own_rows[queries]
        return queries[kept], rows[kept], distances[kept]
    lines = np.array(lines, np.float64)
    if np.isnan(lines).any():
        raise ValueError("The metric returned NaN for a pair of rows.")
    if mask is not None:
        lines[:, ~mask] = np.nan  # sorts last, and is within no radius
    if own_rows is not None:
        lines[np.arange(len(lines)), own_rows] = np.nan
    if k is not None:
        radii = np.fmin(radii, np.partition(lines, k - 1, axis=1)[:, k - 1])
    queries, rows = np.nonzero(lines <= radii[:, None])
    return queries, rows, lines[queries, rows]
