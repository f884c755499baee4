"""Read, check and index the rows, each shard on the worker that keeps it."""

import functools
import operator
from typing import Any, NamedTuple

import dask
import numpy as np

from nearkin.distributed.cuts import Cut, Longs, divide, find_cuts
from nearkin.distributed.sources import chunks_of, cut
from nearkin.distributed.tasks import Lazy, chunk_bytes, constant, fetch, keep, task, thread_total
from nearkin.search import transit
from nearkin.search.building import Builder
from nearkin.search.index import Index
from nearkin.search.metrics import covariance
from nearkin.search.regions import Region
from nearkin.search.stored import scattered

_SAMPLED_FOR_A_SHARD = 512
_LEAST_SHARD = 4096  # rows; fewer are searched sooner than a task is scheduled
_INDEX_OVERHEAD = 1.5


class Shard:
    """An index, and for each of its rows the global row number, rising, and any target."""

    def __init__(self, index: Index, ids: Longs, targets: Any, size: int) -> None:
        self.index, self.ids, self.targets, self.size = index, ids, targets, size
        self.region = Region.around(index)

    def __getstate__(self) -> dict[str, Any]:
        """Dask pickles a shard to spill it to disk, or to share out the work."""
        return vars(self) | {"index": transit.packed(self.index)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, index=transit.unpacked(state["index"]))

    def __sizeof__(self) -> int:
        """Dask reads this, and so brings queries to a shard, not the shard to them."""
        return self.size


class Shards(NamedTuple):
    held: list[Lazy]  # none is empty
    regions: list[Region]


def estimate_spread(table: Any, build: Builder, *, full: bool) -> Any:
    """Sum in the blocks and the order that one machine does, so that the bits are the same."""
    count, size = table.shape[0], covariance.block_rows(table.shape[1])
    blocks = [task(_checked, *chunk, build) for chunk in chunks_of(table.rechunk({0: size}))]
    first = table[0].astype(np.float64).compute()
    sums = (task(covariance.offset_sum, block, first) for block in blocks)
    mean = fetch([functools.reduce(operator.add, sums)])[0] / count
    sums = (task(covariance.product_sum, block, first, mean, full) for block in blocks)
    return fetch([functools.reduce(operator.add, sums)])[0] / max(count - 1, 1)


def make_shards(
    table: Any, targets: Any, build: Builder, options: dict[str, Any], *, regroup: bool
) -> Shards:
    """Index the chunks as they are, or first regroup their rows by region."""
    count, threads = table.shape[0], thread_total()
    wanted = -(-table.nbytes // (chunk_bytes() * threads)) * threads
    wanted = max(min(wanted, count // _LEAST_SHARD), 1)
    table = table if regroup else cut(table, -(-count // wanted))
    labels = [None] * table.npartitions
    if targets is not None:
        labels = list(targets.rechunk({0: table.chunks[0]}).to_delayed().ravel())
    checker = constant(build)
    chunks = [
        (task(_checked, chunk, first, checker), first, own)
        for (chunk, first), own, length in zip(
            chunks_of(table), labels, table.chunks[0], strict=True
        )
        if length
    ]
    if regroup:
        groups = _regrouped(chunks, count, wanted)
    else:
        groups = [[task(_whole, *chunk)] for chunk in chunks]
    del chunks  # or the workers would go on holding them
    settings = constant(options)
    held = keep([task(_build, settings, *pieces) for pieces in groups])
    del groups
    return Shards(held, fetch([task(getattr, shard, "region") for shard in held]))


def _regrouped(chunks: list[Any], count: int, regions: int) -> list[list[Lazy]]:
    read = keep([rows for rows, *_ in chunks])
    chunks = [(rows, *rest) for rows, (_, *rest) in zip(read, chunks, strict=True)]
    share = _SAMPLED_FOR_A_SHARD * regions / count
    samples = fetch([task(_sample, rows, first, share) for rows, first, _ in chunks])
    sample, ids = map(np.concatenate, zip(*samples, strict=True))
    cuts = constant(find_cuts(sample, ids, regions))
    divided = [dask.delayed(_divided, pure=False, nout=regions)(*chunk, cuts) for chunk in chunks]
    return [list(pieces) for pieces in zip(*divided, strict=True)]


def _checked(chunk: Any, first: int, build: Builder) -> Any:
    return build.checked(chunk, f"The chunk of X from row {first}" if first else "X", 1)


def _sample(rows: Any, first: int, share: float) -> tuple[Any, Longs]:
    lines = scattered(len(rows), int(len(rows) * share) + 1).astype(np.int64)
    return rows[lines], lines + first


def _whole(rows: Any, first: int, targets: Any) -> list[Any]:
    return [rows, np.arange(first, first + len(rows)), targets]


def _divided(rows: Any, first: int, targets: Any, cuts: Cut | None) -> list[list[Any]]:
    rows = rows if rows.flags.forc else rows.copy()  # or `take` would copy them for each region

    def taken(lines: Longs) -> Any:  # a frame's columns stay together, as trees also want them
        return rows.T.take(lines, 1).T if rows.flags.f_contiguous else rows.take(lines, 0)

    return [
        [taken(lines), lines + first, None if targets is None else targets[lines]]
        for lines in divide(cuts, rows, first)
    ]


def _build(options: dict[str, Any], *pieces: list[Any]) -> Shard:
    tables, numbers, labels = zip(*pieces, strict=True)
    rows, ids = np.concatenate(tables), np.concatenate(numbers)
    targets = None if labels[0] is None else np.concatenate(labels)
    size = int(_INDEX_OVERHEAD * rows.nbytes) + ids.nbytes + getattr(targets, "nbytes", 0)
    return Shard(Index(rows, **options), ids, targets, size)
