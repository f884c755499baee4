"""Divide space into regions with equal numbers of rows, so that near rows share a shard.

The regions are the leaves of a kd-tree [1], which is built on a sample of the rows. A query then
needs its own shard and a few beside it, where it would otherwise need them all.

References
----------
.. [1] Bentley (1975). Multidimensional binary search trees used for associative searching.
   Communications of the ACM 18(9), 509-517.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Longs
from nearkin.parallel import block_slices

_BLOCK_ROWS = 1 << 16  # few enough to stay in cache through all the levels of the tree


class SplitNode(NamedTuple):
    """Rows before (`value`, `row`) go low. The row's id divides long runs of equal values."""

    column: int
    value: float
    row: int
    low: "SplitNode | None"  # None is a leaf
    high: "SplitNode | None"


def build_partition(sample: Array, ids: Longs, regions: int) -> SplitNode | None:
    """Split recursively, until there are `regions` leaves. None is left empty.

    Each split takes the column with the widest range from its 10th to its 90th percentile, which
    a few outliers cannot decide.
    """
    if regions == 1:
        return None
    lows, highs = np.quantile(sample.astype(np.float64), [0.1, 0.9], axis=0)
    column = int((highs - lows).argmax())
    order = np.lexsort((ids, sample[:, column]))
    low_regions = regions // 2
    low, high = np.split(order, [len(order) * low_regions // regions])
    return SplitNode(
        column,
        sample[high[0], column],
        int(ids[high[0]]),
        build_partition(sample[low], ids[low], low_regions),
        build_partition(sample[high], ids[high], regions - low_regions),
    )


def rows_by_region(root: SplitNode | None, rows: Array, first: int) -> list[Longs]:
    """Return the rising positions of each region's rows, in a chunk whose ids start at `first`."""
    blocks = (np.arange(block.start, block.stop) for block in block_slices(len(rows), _BLOCK_ROWS))
    divided = (_descend(root, rows, first, positions) for positions in blocks)
    return [np.concatenate(parts) for parts in zip(*divided, strict=True)]


def _descend(node: SplitNode | None, rows: Array, first: int, positions: Longs) -> list[Longs]:
    if node is None:
        return [positions]
    values = rows[:, node.column][positions]
    earlier, later = np.split(values, [positions.searchsorted(node.row - first)])
    is_low = np.concatenate([earlier <= node.value, later < node.value])
    low = _descend(node.low, rows, first, positions.compress(is_low))
    return low + _descend(node.high, rows, first, positions.compress(~is_low))
