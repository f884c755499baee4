"""An index that grows and shrinks: a few engines, each over a run of ids.

Each segment is more than twice the size of the next, so a row is rebuilt only a logarithmic
number of times. A removed row is hidden until half of its segment has gone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.search.auto import Choice
from nearkin.search.collecting.batch import Found, Longs
from nearkin.search.collecting.ordering import merge_parts
from nearkin.search.radius import find_within
from nearkin.search.request import Request
from nearkin.search.running import find_nearest
from nearkin.search.validation import is_sparse

Builder = Callable[[Any], Choice]
_NO_ID = np.iinfo(np.int64).max


class Segment(NamedTuple):
    whole: Choice
    ids: Longs | None  # by row number, rising; None if they are the row numbers
    alive: Any  # a mask by row number, or None for all
    living: Choice  # the same engine, hiding the rest

    @classmethod
    def of(cls, choice: Choice, ids: Longs | None) -> "Segment":
        counting = ids is None or ids[-1] == len(ids) - 1
        return cls(choice, None if counting else ids, None, choice)

    @property
    def size(self) -> int:
        return self.living.open_rows

    def all_ids(self) -> Longs:
        return np.arange(self.whole.open_rows) if self.ids is None else self.ids

    def living_ids(self) -> Longs:
        return self.all_ids() if self.alive is None else self.all_ids()[self.alive]

    def rows(self) -> Any:
        stored = self.whole.engine.stored
        positions = stored.positions()
        return stored.table()[positions if self.alive is None else positions[self.alive]]

    def among(self, allowed: Any) -> Choice:
        if allowed is None:
            return self.living
        own = allowed[self.all_ids()]
        return self.whole.among(own if self.alive is None else own & self.alive)

    def nearest(self, request: Request, k: int, allowed: Any, threads: int) -> Found:
        """Return up to `k` ids for each query, padded with -1."""
        k = min(k, self.size)
        engine = self.among(allowed).engine_for(request.size, k, threads)
        found = find_nearest(engine, request, k, threads)
        if len(found.counts):
            found.pad(-1)
        if self.ids is not None:
            found.rows[:] = np.where(found.rows < 0, -1, self.ids[found.rows])
        return found

    def within(self, request: Request, allowed: Any, threads: int) -> tuple[Any, Any]:
        distances, rows = find_within(self.among(allowed).engine, request, threads)
        for line in rows if self.ids is not None else ():
            line[:] = self.all_ids()[line]
        return distances, rows


Segments = tuple[Segment, ...]


def stack(tables: list[Any]) -> Any:
    if len(tables) == 1 or not is_sparse(tables[0]):
        return tables[0] if len(tables) == 1 else np.concatenate(tables)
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
        return segments[0].nearest(request, k, allowed, threads)[:2]
    distances, ids, size = *Found.empty(request.size, k)[:2], max((1 << 20) // k, 1)
    for start in range(0, request.size, size):
        block = slice(start, start + size)
        parts = [each.nearest(request.take(block), k, allowed, threads) for each in segments]
        joined = np.hstack([part.rows for part in parts])
        joined[joined < 0] = _NO_ID
        distances[block], joined = merge_parts(np.hstack([p.distances for p in parts]), joined, k)
        ids[block] = np.where(joined == _NO_ID, -1, joined)
    return distances, ids


def within_all(segments: Segments, request: Request, allowed: Any, threads: int) -> tuple[Any, Any]:
    parts = [segment.within(request, allowed, threads) for segment in segments]
    if len(parts) == 1:
        return parts[0]
    distances, ids = np.empty(request.size, object), np.empty(request.size, object)
    for query in range(request.size):
        line = np.concatenate([np.empty(0), *(part[0][query] for part in parts)])
        own = np.concatenate([np.empty(0, np.int64), *(part[1][query] for part in parts)])
        distances[query], ids[query] = (
            each[0] for each in merge_parts(line[None], own[None], len(own))
        )
    return distances, ids
