"""Pick neighbours, in NumPy, from lines that hold each query's distance to every row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.parallel import block_slices, run_tasks
from nearkin.search.collecting.ordering import merge_lines, rank_lines
from nearkin.search.request import Request
from nearkin.search.validation import is_sparse

Entries = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]  # query, row, distance


class Exhaustive(NamedTuple):
    """In sparse lines, only the stored entries, zeros included, can be neighbours."""

    lines_of: Callable[[Any], Any]  # from some queries' values
    block: int  # queries at a time
    mask: Any = None

    def nearest(self, request: Request, k: int, threads: int) -> tuple[Any, Any]:
        found = np.full((request.size, k), np.inf), np.full((request.size, k), -1, np.int64)

        def answer(block: slice) -> None:
            entries = self._candidates(request.take(block), k)
            order = rank_lines(entries[0], entries[2], entries[1])
            queries, rows, distances = entries[0][order], entries[1][order], entries[2][order]
            ranks = np.arange(len(queries)) - np.searchsorted(queries, queries)
            for results, values in zip(found, (distances, rows), strict=True):
                results[block][queries[ranks < k], ranks[ranks < k]] = values[ranks < k]

        run_tasks(answer, block_slices(request.size, self.block), threads)
        return found

    def within(self, request: Request, threads: int) -> tuple[Any, Any]:
        found = np.empty(request.size, object), np.empty(request.size, object)

        def answer(block: slice) -> None:
            queries, rows, distances = self._candidates(request.take(block), None)
            count = block.stop - block.start
            found[0][block], found[1][block] = merge_lines(queries, distances, rows, count)

        run_tasks(answer, block_slices(request.size, self.block), threads)
        return found

    def _candidates(self, request: Request, k: int | None) -> Entries:
        """List the entries that may be neighbours: for dense lines, hardly more than are."""
        lines, own_rows = self.lines_of(request.values()), request.own_rows
        radii = request.radii if len(request.radii) else np.full(request.size, np.inf)
        if is_sparse(lines):
            queries = np.repeat(np.arange(lines.shape[0]), np.diff(lines.indptr))
            rows, distances = lines.indices.astype(np.int64), lines.data.astype(np.float64)
            kept = distances <= radii[queries]
            if self.mask is not None:
                kept &= self.mask[rows]
            if len(own_rows):
                kept &= rows != own_rows[queries]
            return queries[kept], rows[kept], distances[kept]
        lines = np.array(lines, np.float64)
        if np.isnan(lines).any():
            raise ValueError("The metric returned NaN for a pair of rows.")
        if self.mask is not None:
            lines[:, ~self.mask] = np.nan  # sorts last, and is within no radius
        lines[np.arange(len(own_rows)), own_rows] = np.nan
        if k is not None:
            radii = np.fmin(radii, np.partition(lines, k - 1, axis=1)[:, k - 1])
        queries, rows = np.nonzero(lines <= radii[:, None])
        return queries, rows, lines[queries, rows]
