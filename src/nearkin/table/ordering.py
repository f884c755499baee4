"""An order for rows, columns and classes that comes from their content alone.

Learning sees the table in this order, so it cannot depend on the order given, on the classes'
names or on units. Values enter only by their ranks. The rows come out as if shuffled.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.arrays import Array, Floats, Longs

Hashes = NDArray[np.uint64]


class Order(NamedTuple):
    rows: Longs  # each group's rows are together
    columns: Longs
    classes: Longs  # the commonest first


def mix(numbers: Array) -> Hashes:
    """Scramble whole numbers, so that sums of the results rarely collide."""
    hashes = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return hashes ^ (hashes >> np.uint64(29))


def runs_of_equal(columns: Sequence[Array], rows: int) -> tuple[Longs, Longs]:
    """Return the rows in an order that puts equal ones together, and where each run starts.

    The columns hold 64-bit numbers, which are compared by their bits.
    """
    bits, hashes = [column.view(np.int64) for column in columns], np.zeros(rows, np.uint64)
    for column in bits:
        hashes = mix(hashes + mix(column))
    order = np.argsort(hashes, kind="stable")
    repeats = np.flatnonzero(np.diff(hashes[order]) == 0) + 1
    for column in bits:  # equal hashes are only a hint
        repeats = repeats[column[order[repeats]] == column[order[repeats - 1]]]
    return order, np.delete(np.arange(rows + 1), repeats)


def number_equal(columns: Sequence[Array], rows: int) -> Longs:
    """Number the distinct rows from 0."""
    return number_runs(*runs_of_equal(columns, rows))


def number_runs(order: Longs, starts: Longs) -> Longs:
    """Return the run that each row is in, given what `runs_of_equal` returns."""
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.arange(len(starts) - 1).repeat(np.diff(starts))
    return numbers


def _ranks(values: Array) -> NDArray[np.uint32]:
    return np.unique(values, return_inverse=True)[1].astype(np.uint32)


def _sums(hashes: Hashes, keys: Longs) -> Hashes:
    totals = np.zeros(keys.max() + 1, np.uint64)
    np.add.at(totals, keys, hashes)
    return totals


def content_order(
    values: Floats, targets: Any = None, weights: Any = None, groups: Any = None, times: Any = None
) -> Order:
    """Order a table. Targets are class numbers, or floats."""
    ranks = [_ranks(column) for column in values.T]
    labels = targets if targets is not None and targets.dtype.kind == "i" else None
    rough = np.zeros(len(values), np.uint64)
    for known in (targets if labels is None else np.bincount(labels)[labels]), weights, times:
        rough = rough if known is None else mix(rough + _ranks(known))
    hashes = rough.copy()
    for column in ranks:
        rough += mix(column)
    prints = np.array([mix(rough + column).sum() for column in ranks])
    for column, own_print in zip(ranks, prints, strict=True):
        hashes += mix(column + own_print)
    classes = np.empty(0, np.int64)
    if labels is not None:
        classes = np.lexsort((_sums(mix(hashes), labels), -np.bincount(labels)))
        hashes = mix(hashes + np.argsort(classes).astype(np.uint64)[labels])
    if groups is None:
        rows = np.argsort(_scattered(hashes))
    else:
        rows = np.lexsort((hashes, _scattered(_sums(mix(hashes), groups))[groups]))
    return Order(rows, np.argsort(prints, kind="stable"), classes)


def _scattered(hashes: Hashes) -> Hashes:
    """Tell equal hashes apart by counting them, so that they do not sort together."""
    order = np.argsort(hashes)
    repeats = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    scattered = np.empty_like(hashes)
    scattered[order] = mix(hashes[order] + mix(repeats))
    return scattered
