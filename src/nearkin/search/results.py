"""Search results in NumPy: the tie rule, merging top-k lists, and leaving rows out.

Results go by distance, and equal distances by row. A k-nearest result is two arrays of shape
(queries, k), padded with infinity and -1. A radius result is `Hits` until the caller gets it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs, Mask
from nearkin.memory import check_fits
from nearkin.parallel import block_slices

_BLOCK_VALUES = 1 << 15  # a block of results stays in a core's cache while it is moved


class Neighbors(NamedTuple):
    """What a search found: for each query, nearest first, and equal distances by row.

    Attributes
    ----------
    distances : ndarray
        The distance to each neighbour.
    indices : ndarray
        The id of each neighbour.
    """

    distances: Array
    indices: Array

    @classmethod
    def padding(cls, queries: int, k: int) -> "Neighbors":
        """Return a k-nearest result in which nothing has been found."""
        return cls(np.full((queries, k), np.inf), np.full((queries, k), -1, np.int64))


def check_results_fit(count: float, what: str) -> None:
    """Refuse to make `count` pairs of a distance and an id, if they cannot fit in memory."""
    check_fits(16 * count, what, "Ask for fewer neighbours, or for fewer queries at a time.")


def top_k_order(distances: Floats, rows: Longs, k: int | None = None) -> Longs:
    """Return the places of the first `k` results along the last axis, by the tie rule.

    Padding comes last, even after real rows at an infinite distance, since -1 is read as unsigned.
    """
    return np.lexsort((rows.view(np.uint64), distances))[..., :k]


def merge_top_k(parts: Iterable[tuple[Array, ...]], k: int) -> list[Array]:
    """Merge results for the same queries from disjoint sets of rows, and keep the first `k`.

    Each part is (distances, rows), and then any other arrays of that shape, which move with them.
    """
    fields = [np.hstack(pieces) for pieces in zip(*parts, strict=True)]
    order = top_k_order(fields[0], fields[1], k)
    return [np.take_along_axis(field, order, axis=1) for field in fields]


def leave_out(excluded: Mask, k: int, *fields: Array) -> list[Array]:
    """Move each query's `excluded` results to the end, and return the first `k` of each field."""
    order = np.argsort(excluded, axis=1, kind="stable")[:, :k]
    return [np.take_along_axis(field, order, axis=1) for field in fields]


def leave_out_own_rows(
    own_rows: Longs, distances: Floats, rows: Longs, *others: Array
) -> list[Array]:
    """Turn the k + 1 nearest into the k nearest other than each query's own row.

    Where the own row was not found, because it is hidden or earlier copies fill the places, the
    last result goes instead. The arrays are overwritten, so that memory is not needed twice.
    """
    count, k = len(rows), rows.shape[1] - 1
    fields = [np.ascontiguousarray(field) for field in (distances, rows, *others)]
    shortened = [field.reshape(-1)[: count * k].reshape(count, k) for field in fields]
    for block in block_slices(count, _BLOCK_VALUES // (k + 1)):
        # Nearly always a query's own row comes first, and a slice leaves it out.
        unusual = block.start + np.flatnonzero(fields[1][block, 0] != own_rows[block])
        is_own = fields[1][unusual] == own_rows[unusual, None]
        mended = leave_out(is_own, k, *(field[unusual] for field in fields))
        for short, field, values in zip(shortened, fields, mended, strict=True):
            short[block] = field[block, 1:]
            short[unusual] = values
    return shortened


class Hits(NamedTuple):
    """The rows within the radii of some queries, one query's after another's."""

    queries: Longs  # their numbers
    counts: Longs  # how many rows each one found
    distances: Floats
    rows: Longs

    def without_own_rows(self, own_rows: Longs) -> "Hits":
        """Leave out the row that `own_rows` gives for each query number."""
        is_own = self.rows == own_rows[self.queries].repeat(self.counts)
        finders = np.searchsorted(np.cumsum(self.counts), np.flatnonzero(is_own), "right")
        counts = self.counts - np.bincount(finders, minlength=len(self.counts))
        return Hits(self.queries, counts, self.distances[~is_own], self.rows[~is_own])


def merge_hits(parts: Iterable[Hits], query_count: int) -> Hits:
    """Join hits in any order, from any sets of rows, and sort each query's by the tie rule."""
    nothing = np.empty(0, np.int64)
    pieces = zip(Hits(nothing, nothing, np.empty(0), nothing), *parts, strict=True)
    queries, counts, distances, rows = map(np.concatenate, pieces)
    finders = queries.repeat(counts)
    order = np.lexsort((rows, distances, finders))
    totals = np.bincount(finders, minlength=query_count)
    return Hits(np.arange(query_count), totals, distances[order], rows[order])


def split_by_query(counts: Longs, distances: Floats, rows: Longs) -> Neighbors:
    """Cut flat results into two arrays that hold an array, a view, for each query."""
    ends = np.cumsum(counts).tolist()
    pieces = list(map(slice, [0, *ends], ends))
    return Neighbors(
        np.fromiter(map(distances.__getitem__, pieces), object, len(pieces)),
        np.fromiter(map(rows.__getitem__, pieces), object, len(pieces)),
    )


def collect_hits(parts: Iterable[Hits], query_count: int, own_rows: Longs | None) -> Neighbors:
    """Make a radius search's result from sorted parts, each of which has some of the queries."""
    found = Neighbors(np.empty(query_count, object), np.empty(query_count, object))
    for part in parts:
        hits = part if own_rows is None else part.without_own_rows(own_rows)
        split = split_by_query(hits.counts, hits.distances, hits.rows)
        found.distances[hits.queries], found.indices[hits.queries] = split
    return found
