"""The tasks that answer one batch of queries, and the graph that joins them.

Each query first goes to the shard whose region is nearest. The k-th distance found there then
limits its search of the other shards, and spares it those whose regions lie beyond. Results merge
by (distance, global row).
"""

import operator
from typing import Any, NamedTuple

import numpy as np

from nearkin.distributed.cuts import Longs
from nearkin.distributed.shards import Shard, Shards
from nearkin.distributed.tasks import Lazy, task
from nearkin.parallel import block_slices
from nearkin.search.collecting.ordering import merge_lines, rank_parts
from nearkin.search.regions import Region
from nearkin.voting import Floats

_MERGED_AT_ONCE = 16  # shards; a task's inputs must all be in memory


class Batch(NamedTuple):
    queries: Any
    limits: Floats | None  # each query's largest distance
    first_own: Any  # if the queries are stored rows, the number of the first; otherwise None


class Errand(NamedTuple):
    """Which of a batch's queries one shard is asked. It holds no copy of them."""

    lines: Longs
    limits: Any


class Answer(NamedTuple):
    lines: Longs
    distances: Any
    ids: Any
    targets: Any = None


def nearest(shards: Shards, regions: Lazy, batch: Lazy, k: int, allowed: Lazy) -> Lazy:
    """Return the task that gives the batch's `Answer`."""

    def ask(errands: Lazy) -> list[Lazy]:
        pairs = zip(_each(errands, len(shards.held)), shards.held, strict=True)
        return [task(_search, shard, batch, errand, k, allowed) for errand, shard in pairs]

    homes = task(_homes, batch, regions)
    answer = task(_merged, batch, k, None, *ask(task(_home_errands, batch, homes, regions)))
    if len(shards.held) == 1:
        return answer
    others = ask(task(_errands, batch, regions, homes, answer))
    for group in block_slices(len(others), _MERGED_AT_ONCE):
        answer = task(_merged, batch, k, answer, *others[group])
    return answer


def within(shards: Shards, regions: Lazy, batch: Lazy, allowed: Lazy) -> Lazy:
    pairs = zip(_each(task(_errands, batch, regions), len(shards.held)), shards.held, strict=True)
    parts = (task(_sweep, shard, batch, errand, allowed) for errand, shard in pairs)
    return task(_joined, batch, *parts)


def without_own(batch: Batch, answer: Answer) -> Answer:
    """Drop each query's own row, or the last where that was not found."""
    kept = np.argsort(answer.ids == answer.lines[:, None] + batch.first_own, 1, "stable")[:, :-1]
    return Answer(answer.lines, *(_along(field, kept) for field in answer[1:]))


def _each(errands: Lazy, count: int) -> list[Lazy]:
    return [task(operator.getitem, errands, number) for number in range(count)]


def _errand(lines: Longs, limits: Floats | None) -> Errand:
    return Errand(lines, None if limits is None else limits[lines])


def _homes(batch: Batch, regions: list[Region]) -> Longs:
    """Where no region is nearer than another, queries take turns, to keep all workers busy."""
    homes = np.arange(len(batch.queries)) % len(regions)
    best = np.full(len(homes), np.inf)
    for number, region in enumerate(regions):
        gaps = region.gaps(batch.queries)
        homes[gaps < best] = number
        best = np.minimum(best, gaps) if region.bounded else best
    return homes


def _home_errands(batch: Batch, homes: Longs, regions: list[Region]) -> list[Errand]:
    return [_errand(np.flatnonzero(homes == n), batch.limits) for n in range(len(regions))]


def _errands(
    batch: Batch, regions: list[Region], homes: Longs | None = None, so_far: Answer | None = None
) -> list[Errand]:
    limits: Any = np.inf if batch.limits is None else batch.limits
    if so_far is not None:  # a user's own metric may give negative distances, which limit nothing
        last = so_far.distances[:, -1]
        limits = np.minimum(limits, np.maximum(last, 0))
    return [
        _errand(np.flatnonzero(region.reaches(batch.queries, limits) & (homes != n)), limits)
        for n, region in enumerate(regions)
    ]


def _search(shard: Shard, batch: Batch, errand: Errand, k: int, allowed: Any) -> Answer | None:
    if len(errand.lines) == 0:
        return None
    mask = None if allowed is None else allowed[shard.ids]
    lines, limits = errand
    distances, rows = shard.index.query(
        batch.queries[lines], min(k, len(shard.ids)), allowed=mask, max_distance=limits
    )
    if not (useful := rows[:, 0] >= 0).all():
        lines, distances, rows = lines[useful], distances[useful], rows[useful]
    targets = None if shard.targets is None else shard.targets[rows]
    return Answer(lines, distances, np.where(rows < 0, -1, shard.ids[rows]), targets)


def _merged(batch: Batch, k: int, so_far: Answer | None, *parts: Answer | None) -> Answer:
    count, found = len(batch.queries), [part for part in parts if part is not None]
    fields: list[Any]
    if so_far is not None:
        fields = [None if field is None else field.copy() for field in so_far[1:]]
    else:
        like = found[0].targets if found else None
        targets = None if like is None else np.zeros((count, k), like.dtype)
        fields = [np.full((count, k), np.inf), np.full((count, k), -1, np.int64), targets]
    for lines, *more in found:
        pairs = [(field, new) for field, new in zip(fields, more, strict=True) if new is not None]
        if so_far is None:  # each query has had one answer
            for field, new in pairs:
                field[lines, : new.shape[1]] = new
            continue
        joined = [np.hstack([field[lines], new]) for field, new in pairs]
        order = rank_parts(joined[0], joined[1], k)
        for (field, _), both in zip(pairs, joined, strict=True):
            field[lines] = _along(both, order)
    return Answer(np.arange(count), *fields)


def _along(field: Any, order: Longs) -> Any:
    return None if field is None else np.take_along_axis(field, order, 1)


def _sweep(shard: Shard, batch: Batch, errand: Errand, allowed: Any) -> Answer:
    """Return a radius search as flat arrays, with an entry for each row found."""
    if len(errand.lines) == 0:
        return Answer(errand.lines, np.empty(0), errand.lines)
    mask = None if allowed is None else allowed[shard.ids]
    lines, limits = errand
    distances, rows = shard.index.query_radius(batch.queries[lines], limits, allowed=mask)
    lines = lines.repeat(list(map(len, rows)))
    return Answer(lines, np.concatenate(distances), shard.ids[np.concatenate(rows)])


def _joined(batch: Batch, *parts: Answer) -> Answer:
    lines, distances, ids = map(np.concatenate, zip(*(part[:3] for part in parts), strict=True))
    if batch.first_own is not None:
        others = ids != lines + batch.first_own
        lines, distances, ids = lines[others], distances[others], ids[others]
    count = len(batch.queries)
    return Answer(np.arange(count), *merge_lines(lines, distances, ids, count))
