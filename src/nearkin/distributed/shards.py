"""Read, check and index the rows, each shard on the worker that keeps it."""

import functools
import math
import operator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from nearkin.arrays import Array, Floats, Longs, golden_ratio_order
from nearkin.distributed.partition import SplitNode, build_partition, rows_by_region
from nearkin.distributed.sources import chunks_of, split_chunks
from nearkin.distributed.tasks import Lazy, chunk_bytes, constant, fetch, keep, task, thread_total
from nearkin.search import BoundingBox, Index, IndexConfig, covariance

_SAMPLED_ROWS_PER_SHARD = 512  # which makes the shards' sizes equal to about 1 / sqrt(512), or 4%
_MIN_SHARD_ROWS = 4096  # fewer are searched sooner than a task is scheduled
_INDEX_OVERHEAD = 1.5  # roughly an index's size over that of its rows; it only guides Dask

Piece = tuple[Array, Longs, Array | None]  # some of a shard's rows, their ids, and any targets


class Shard:
    """An index, and for each of its rows the global id, rising, and any target."""

    def __init__(self, index: Index, ids: Longs, targets: Array | None, size: int) -> None:
        self.index = index
        self.ids = ids
        self.targets = targets
        self.size = size  # in bytes
        self.box = BoundingBox.around(index)

    def __sizeof__(self) -> int:
        """Dask reads this, and so brings queries to a shard, not the shard to them."""
        return self.size


class Shards(NamedTuple):
    held: list[Lazy]  # none is empty
    boxes: list[BoundingBox | None]


def estimate_covariance(table: da.Array, config: IndexConfig, *, full: bool) -> Floats:
    """Return the sample covariance matrix, or only the variances.

    It sums in the blocks and the order that one machine does, so that the bits are the same.
    """
    count, size = table.shape[0], covariance.block_rows(table.shape[1])
    blocks = [task(check_chunk, *chunk, config) for chunk in chunks_of(table.rechunk({0: size}))]
    first = table[0].astype(np.float64).compute()
    sums = (task(covariance.offset_sum, block, first) for block in blocks)
    mean = fetch([functools.reduce(operator.add, sums)])[0] / count
    sums = (task(covariance.product_sum, block, first, mean, full) for block in blocks)
    return fetch([functools.reduce(operator.add, sums)])[0] / max(count - 1, 1)


def make_shards(
    table: da.Array, targets: Any, config: IndexConfig, options: dict[str, Any], *, regroup: bool
) -> Shards:
    """Index the chunks as they are, or first regroup their rows by region.

    The aim is the same number of shards for each thread, with none above Dask's chunk size.
    """
    threads = thread_total()
    wanted = math.ceil(table.nbytes / (chunk_bytes() * threads)) * threads
    wanted = max(min(wanted, len(table) // _MIN_SHARD_ROWS), 1)
    table = table if regroup else split_chunks(table, math.ceil(len(table) / wanted))
    target_chunks = [None] * table.npartitions
    if targets is not None:
        target_chunks = list(targets.rechunk({0: table.chunks[0]}).to_delayed().ravel())
    checker = constant(config)
    chunks = [
        (task(check_chunk, chunk, first, checker), first, y)
        for (chunk, first), y, length in zip(
            chunks_of(table), target_chunks, table.chunks[0], strict=True
        )
        if length
    ]
    if regroup:
        groups = _regrouped(chunks, len(table), wanted)
    else:
        groups = [[task(_whole_chunk, *chunk)] for chunk in chunks]
    del chunks  # or the workers would go on holding them
    settings = constant(options)
    held = keep([task(_build_shard, settings, *pieces) for pieces in groups])
    del groups
    return Shards(held, fetch([task(getattr, shard, "box") for shard in held]))


def _regrouped(chunks: list[tuple[Lazy, int, Lazy]], count: int, regions: int) -> list[list[Lazy]]:
    """Take each chunk's (rows, first id, targets), and return each region's piece of them all."""
    read = keep([rows for rows, *_ in chunks])
    chunks = [(rows, first, y) for rows, (_, first, y) in zip(read, chunks, strict=True)]
    fraction = _SAMPLED_ROWS_PER_SHARD * regions / count
    samples = fetch([task(_sample, rows, first, fraction) for rows, first, _ in chunks])
    sample, ids = map(np.concatenate, zip(*samples, strict=True))
    root = constant(build_partition(sample, ids, regions))
    divided = [dask.delayed(_divide, pure=False, nout=regions)(*chunk, root) for chunk in chunks]
    return [list(pieces) for pieces in zip(*divided, strict=True)]


def check_chunk(chunk: Any, first: int, config: IndexConfig, name: str = "X") -> Any:
    """Check the rows from number `first` on. An error counts rows from there, and says so."""
    return config.check(chunk, f"The chunk of {name} from row {first}" if first else name)


def _sample(rows: Array, first: int, fraction: float) -> tuple[Array, Longs]:
    positions = golden_ratio_order(len(rows), int(len(rows) * fraction) + 1).astype(np.int64)
    return rows[positions], positions + first


def _whole_chunk(rows: Array, first: int, targets: Array | None) -> Piece:
    return rows, np.arange(first, first + len(rows)), targets


def _divide(rows: Array, first: int, targets: Array | None, root: SplitNode | None) -> list[Piece]:
    rows = rows if rows.flags.forc else rows.copy()  # or `take` would copy them for each region

    def take(positions: Longs) -> Array:  # column-major rows stay so, which trees also want
        return rows.T.take(positions, 1).T if rows.flags.f_contiguous else rows.take(positions, 0)

    return [
        (take(positions), positions + first, None if targets is None else targets[positions])
        for positions in rows_by_region(root, rows, first)
    ]


def _build_shard(options: dict[str, Any], *pieces: Piece) -> Shard:
    tables, numbers, target_parts = zip(*pieces, strict=True)
    rows, ids = np.concatenate(tables), np.concatenate(numbers)
    targets = None if target_parts[0] is None else np.concatenate(target_parts)
    size = int(_INDEX_OVERHEAD * rows.nbytes) + ids.nbytes + getattr(targets, "nbytes", 0)
    return Shard(Index(rows, **options), ids, targets, size)
