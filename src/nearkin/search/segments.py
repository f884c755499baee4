"""An index that grows and shrinks: a few searchers, each over a run of ids.

Each segment is more than twice the size of the next, so a row is rebuilt only a logarithmic
number of times. A removed row is hidden until half of its segment has gone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import on_host
from nearkin.search.collecting.batch import Found, Longs
from nearkin.search.collecting.ordering import merge_lines, merge_parts
from nearkin.search.request import Request
from nearkin.search.searcher import Searcher
from nearkin.search.validation import is_sparse

Builder = Callable[[Any], Searcher]


class Segment(NamedTuple):
    whole: Searcher
    ids: Longs | None  # by row number, rising; None if they are the row numbers
    alive: Any  # a mask by row number, or None for all
    living: Searcher  # the same rows, hiding the rest

    @classmethod
    def of(cls, searcher: Searcher, ids: Longs | None) -> "Segment":
        counting = ids is None or ids[-1] == len(ids) - 1
        return cls(searcher, None if counting else ids, None, searcher)

    @property
    def size(self) -> int:
        return self.living.open_rows

    def all_ids(self) -> Longs:
        return np.arange(self.whole.open_rows) if self.ids is None else self.ids

    def living_ids(self) -> Longs:
        return self.all_ids() if self.alive is None else self.all_ids()[self.alive]

    def rows(self) -> Any:
        own = self.whole.own_rows()
        return (own if self.alive is None else own.take(self.alive)).values()

    def among(self, allowed: Any) -> Searcher:
        if allowed is None:
            return self.living
        own = allowed[self.all_ids()]
        return self.whole.among(own if self.alive is None else own & self.alive)

    def nearest(self, request: Request, k: int, allowed: Any, threads: int) -> tuple[Any, Any]:
        """Return up to `k` ids for each query, padded with -1."""
        distances, rows = self.among(allowed).nearest(request, min(k, self.size), threads)
        if self.ids is not None:
            rows = on_host(rows)
            rows[:] = np.where(rows < 0, -1, self.ids[rows])
        return distances, rows

    def within(self, request: Request, allowed: Any, threads: int) -> tuple[Any, Any]:
        distances, rows = self.among(allowed).within(request, threads)
        for line in rows if self.ids is not None else ():
            line[:] = self.all_ids()[line]
        return distances, rows


Segments = tuple[Segment, ...]


def stack(tables: list[Any]) -> Any:
    if len(tables) == 1 or not is_sparse(tables[0]):
        return tables[0] if len(tables) == 1 else np.concatenate(list(map(on_host, tables)))
    from scipy import sparse

    return sparse.vstack(tables, "csr")


def extended(segments: Segments, rows: Any, ids: Longs, build: Builder) -> Segments:
    """Add rows with higher ids, taking in the last segments unless those are much larger."""
    tables, labels = [rows], [ids]
    while segments and segments[-1].size <= 2 * sum(map(len, labels)):
        tables, labels = [segments[-1].rows(), *tables], [segments[-1].living_ids(), *labels]
        segments = segments[:-1]
    return (*segments, Segment.of(build(stack(tables)), np.concatenate(labels)))


def rebuilt(segments: Segments, build: Builder) -> Segments:
    """Return one segment without hidden rows."""
    if len(segments) == 1 and segments[0].alive is None:
        return segments
    ids = np.concatenate([segment.living_ids() for segment in segments])
    return (Segment.of(build(stack([segment.rows() for segment in segments])), ids),)


def reduced(segments: Segments, ids: Longs, build: Builder) -> Segments:
    """Remove distinct ids, all of which must be there."""
    kept, found = [], np.zeros(len(ids), bool)
    for segment in segments:
        own = segment.all_ids()
        rows = np.minimum(np.searchsorted(own, ids), len(own) - 1)
        alive = np.ones(len(own), bool) if segment.alive is None else segment.alive.copy()
        here = (own[rows] == ids) & alive[rows]
        found |= here
        if here.any():
            alive[rows[here]] = False
            segment = segment._replace(alive=alive, living=segment.whole.among(alive))
        kept.append(segment)
    if not found.all():
        raise ValueError(f"No stored row has the id {ids[found.argmin()]}.")
    return tuple(
        each if 2 * each.size > each.whole.open_rows else rebuilt((each,), build)[0]
        for each in kept
        if each.size
    )


def nearest_of_all(
    segments: Segments, request: Request, k: int, allowed: Any, threads: int
) -> tuple[Any, Any]:
    if len(segments) == 1:
        return segments[0].nearest(request, k, allowed, threads)
    distances, ids, size = *Found.empty(request.size, k)[:2], max((1 << 20) // k, 1)
    for start in range(0, request.size, size):
        block = slice(start, start + size)
        parts = [each.nearest(request.take(block), k, allowed, threads) for each in segments]
        near, own = (np.hstack(list(map(on_host, side))) for side in zip(*parts, strict=True))
        distances[block], ids[block] = merge_parts(near, own, k)
    return distances, ids


def within_all(segments: Segments, request: Request, allowed: Any, threads: int) -> tuple[Any, Any]:
    parts = [segment.within(request, allowed, threads) for segment in segments]
    if len(parts) == 1:
        return parts[0]
    distances = [np.empty(0), *(line for part in parts for line in part[0])]
    ids = [np.empty(0, np.int64), *(line for part in parts for line in part[1])]
    lines = np.tile(np.arange(request.size), len(parts)).repeat(list(map(len, ids[1:])))
    return merge_lines(lines, np.concatenate(distances), np.concatenate(ids), request.size)
