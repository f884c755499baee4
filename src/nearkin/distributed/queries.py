"""The tasks that answer one batch of queries, and the graph that joins them.

A k-nearest search takes two rounds, as in PANDA [1]. Each query first goes to its *first shard*,
whose bounding box is nearest. The k-th distance found there is then its radius in the other shards,
and spares it those whose boxes lie beyond. Results merge by (distance, global row).

References
----------
.. [1] Patwary et al. (2016). PANDA: extreme scale parallel k-nearest neighbor on distributed
   architectures. IEEE International Parallel and Distributed Processing Symposium, 494-503.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs, Mask
from nearkin.distributed.shards import Shard, Shards
from nearkin.distributed.tasks import Lazy, task
from nearkin.parallel import block_slices
from nearkin.search import (
    BoundingBox,
    Hits,
    Neighbors,
    collect_hits,
    leave_out,
    merge_hits,
    merge_top_k,
)

_MERGED_AT_ONCE = 16  # shards; more make fewer tasks, but a task's inputs must all be in memory


class QueryBatch(NamedTuple):
    queries: Array
    radii: Floats | None  # each query's largest distance
    own_rows: Longs | None  # if the queries are stored rows, their ids


class ShardRequest(NamedTuple):
    """Which of a batch's queries one shard is asked. It holds no copy of them."""

    asked: Longs  # positions in the batch
    radii: Any  # one for each, or None


# A k-nearest result: the distances, the ids, and the targets if the shards hold any. Each array is
# queries x k. A shard's result comes with the positions of the queries for which it found a row.
TopK = tuple[Array, ...]
ShardResult = tuple[Longs, TopK] | None
Boxes = list[BoundingBox | None]  # for each shard; None where no box bounds the metric


def nearest(shards: Shards, boxes: Lazy, batch: Lazy, k: int, allowed: Lazy) -> Lazy:
    """Return the task that gives the batch's `TopK`."""
    first_shards = task(_first_shards, batch, boxes)
    requests = task(_first_requests, batch, first_shards, boxes)
    result = task(_collect, batch, k, *_ask(_search_nearest, shards, requests, batch, k, allowed))
    if len(shards.held) == 1:
        return result
    requests = task(_requests, batch, boxes, first_shards, result)
    others = _ask(_search_nearest, shards, requests, batch, k, allowed)
    for group in block_slices(len(others), _MERGED_AT_ONCE):
        result = task(_merge_nearest, k, result, *others[group])
    return result


def within(shards: Shards, boxes: Lazy, batch: Lazy, allowed: Lazy) -> Lazy:
    """Return the task that gives the batch's `Neighbors`. It takes only one round."""
    parts = _ask(_search_within, shards, task(_requests, batch, boxes), batch, allowed)
    return task(_merge_within, batch, *parts)


def without_own_rows(batch: QueryBatch, k: int, result: TopK) -> TopK:
    """Turn the k + 1 nearest into the k nearest other than each query's own row.

    `leave_out_own_rows` would overwrite its input, which Dask may need again.
    """
    _, ids, *_ = result
    return tuple(leave_out(ids == np.asarray(batch.own_rows)[:, None], k, *result))


def _ask(search: Callable[..., Any], shards: Shards, requests: Lazy, *arguments: Any) -> list[Lazy]:
    """Make a task for each shard, with its own item of the list of requests."""
    return [
        task(search, shard, task(operator.getitem, requests, number), *arguments)
        for number, shard in enumerate(shards.held)
    ]


def _request(chosen: Mask, radii: Floats | None) -> ShardRequest:
    asked = np.flatnonzero(chosen)
    return ShardRequest(asked, None if radii is None else radii[asked])


def _first_shards(batch: QueryBatch, boxes: Boxes) -> Longs:
    """Where no box is nearer than another, queries take turns, to keep all workers busy."""
    first_shards = np.arange(len(batch.queries)) % len(boxes)
    best = np.full(len(first_shards), np.inf)
    for number, box in enumerate(boxes):
        if box is not None:
            gaps = box.lower_bounds(batch.queries)
            first_shards[gaps < best] = number
            best = np.minimum(best, gaps)
    return first_shards


def _first_requests(batch: QueryBatch, firsts: Longs, boxes: Boxes) -> list[ShardRequest]:
    return [_request(firsts == number, batch.radii) for number in range(len(boxes))]


def _requests(
    batch: QueryBatch, boxes: Boxes, firsts: Longs | None = None, found: TopK | None = None
) -> list[ShardRequest]:
    """Send each query to every shard within its radius, but for the one that it has searched."""
    radii: Any = np.inf if batch.radii is None else batch.radii
    if found is not None:
        distances, *_ = found
        radii = np.minimum(radii, distances[:, -1])
    everyone = np.ones(len(batch.queries), bool)
    near = (everyone if box is None else box.may_hold(batch.queries, radii) for box in boxes)
    return [_request(asked & (firsts != number), radii) for number, asked in enumerate(near)]


def _search_nearest(
    shard: Shard, request: ShardRequest, batch: QueryBatch, k: int, allowed: Mask | None
) -> ShardResult:
    asked, radii = request
    if len(asked) == 0:
        return None
    mask = None if allowed is None else allowed[shard.ids]
    k = min(k, len(shard.ids))
    if radii is not None and callable(shard.index.metric):
        radii = np.maximum(radii, 0)  # its distances may be negative, but it takes no such radius
    distances, rows = shard.index.query(batch.queries[asked], k, allowed=mask, max_distance=radii)
    if not (found := rows[:, 0] >= 0).all():
        asked, distances, rows = asked[found], distances[found], rows[found]
    result = distances, np.where(rows < 0, -1, shard.ids[rows])
    return asked, result if shard.targets is None else (*result, shard.targets[rows])


def _collect(batch: QueryBatch, k: int, *parts: ShardResult) -> TopK:
    """Put the first round's results in place. Each query was asked of only one shard."""
    result = list(Neighbors.padding(len(batch.queries), k))
    for asked, arrays in filter(None, parts):
        if len(arrays) > len(result):
            result.append(np.zeros((len(batch.queries), k), arrays[-1].dtype))  # for the targets
        for whole, array in zip(result, arrays, strict=True):
            whole[asked, : array.shape[1]] = array
    return tuple(result)


def _merge_nearest(k: int, found: TopK, *parts: ShardResult) -> TopK:
    result = tuple(array.copy() for array in found)
    for asked, arrays in filter(None, parts):
        merged = merge_top_k([tuple(whole[asked] for whole in result), arrays], k)
        for whole, array in zip(result, merged, strict=True):
            whole[asked] = array
    return result


def _search_within(
    shard: Shard, request: ShardRequest, batch: QueryBatch, allowed: Mask | None
) -> Hits | None:
    asked, radii = request
    if len(asked) == 0:
        return None
    mask = None if allowed is None else allowed[shard.ids]
    distances, rows = shard.index.query_radius(batch.queries[asked], radii, allowed=mask)
    counts = np.fromiter(map(len, rows), np.int64)
    return Hits(asked, counts, np.concatenate(distances), shard.ids[np.concatenate(rows)])


def _merge_within(batch: QueryBatch, *parts: Hits | None) -> Neighbors:
    hits = merge_hits(filter(None, parts), len(batch.queries))
    return collect_hits([hits], len(batch.queries), batch.own_rows)
