"""Divide space into regions with equal numbers of rows, so that near rows share a shard.

A query then needs its own shard and a few beside it, where it would otherwise need them all.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.parallel import block_slices

Longs = NDArray[np.int64]

_BLOCK = 1 << 16  # lines, which stay in cache through all the cuts


class Cut(NamedTuple):
    """Rows before (`value`, `row`) go low. The row number divides masses of equal values."""

    column: int
    value: Any
    row: int
    low: "Cut | None"
    high: "Cut | None"


def find_cuts(sample: NDArray[Any], ids: Longs, regions: int) -> Cut | None:
    """Cut the column with the widest middle, again and again. No region is left empty."""
    if regions == 1:
        return None
    lows, highs = np.quantile(sample.astype(np.float64), [0.1, 0.9], axis=0)
    column = int((highs - lows).argmax())
    order, below = np.lexsort((ids, sample[:, column])), regions // 2
    low, high = np.split(order, [len(order) * below // regions])
    return Cut(
        column,
        sample[high[0], column],
        int(ids[high[0]]),
        find_cuts(sample[low], ids[low], below),
        find_cuts(sample[high], ids[high], regions - below),
    )


def divide(cut: Cut | None, rows: NDArray[Any], first: int) -> list[Longs]:
    """Return, for each region, which lines of `rows` lie in it, in order."""
    blocks = (np.arange(block.start, block.stop) for block in block_slices(len(rows), _BLOCK))
    divided = (_divided(cut, rows, first, lines) for lines in blocks)
    return [np.concatenate(parts) for parts in zip(*divided, strict=True)]


def _divided(cut: Cut | None, rows: NDArray[Any], first: int, lines: Longs) -> list[Longs]:
    if cut is None:
        return [lines]
    earlier, later = np.split(rows[:, cut.column][lines], [lines.searchsorted(cut.row - first)])
    low = np.concatenate([earlier <= cut.value, later < cut.value])
    sides = (cut.low, lines.compress(low)), (cut.high, lines.compress(~low))
    return [region for inner, own in sides for region in _divided(inner, rows, first, own)]
