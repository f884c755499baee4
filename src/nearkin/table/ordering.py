"""Find equal rows, and order rows, columns and classes by their content alone.

Learning sees the table in this canonical order, so it cannot depend on the order given, on the
classes' names or on units. Values enter only by their ranks, which are hashed, so the rows come
out as if shuffled. Hashes are combined by adding them, since a sum does not depend on any order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.arrays import Array, Floats, Longs

Hashes = NDArray[np.uint64]


class ContentOrder(NamedTuple):
    rows: Longs  # each group's rows are together
    columns: Longs
    classes: Longs  # the commonest first


class EqualRows(NamedTuple):
    """Sets of equal rows. Set `i` is `order[starts[i]:starts[i + 1]]`."""

    order: Longs
    starts: Longs

    @classmethod
    def of(cls, columns: Sequence[Array]) -> "EqualRows":
        """Compare rows by the bits of some columns of 64-bit numbers."""
        bits = [column.view(np.int64) for column in columns]
        hashes = np.zeros(len(bits[0]), np.uint64)
        for column in bits:
            hashes = _hash(hashes + _hash(column))
        order = np.argsort(hashes, kind="stable")
        repeats = np.flatnonzero(np.diff(hashes[order]) == 0) + 1
        for column in bits:  # equal hashes are only a hint
            repeats = repeats[column[order[repeats]] == column[order[repeats - 1]]]
        return cls(order, np.delete(np.arange(len(order) + 1), repeats))

    def sizes(self) -> Longs:
        return np.diff(self.starts)

    def firsts(self) -> Longs:
        return self.order[self.starts[:-1]]

    def numbers(self) -> Longs:
        """Return the set that each row is in."""
        numbers = np.empty(len(self.order), np.int64)
        numbers[self.order] = np.arange(len(self.starts) - 1).repeat(self.sizes())
        return numbers

    def reduce(self, by_row: Array, combine: np.ufunc = np.add) -> Array:
        """Combine one amount for each row into one for each set."""
        return combine.reduceat(by_row[self.order], self.starts[:-1])


def number_equal(columns: Sequence[Array]) -> Longs:
    """Number the distinct rows from 0."""
    return EqualRows.of(columns).numbers()


def first_rows(numbers: Longs) -> Longs:
    """Return the first row that has each number."""
    return np.unique(numbers, return_index=True)[1]


def are_classes(targets: Array) -> bool:
    """Tell class numbers from a regressor's targets, which are always floats."""
    return targets.dtype.kind == "i"


def content_order(
    values: Floats,
    targets: Array | None = None,
    weights: Floats | None = None,
    groups: Longs | None = None,
    times: Floats | None = None,
) -> ContentOrder:
    """Order a table. Targets are class numbers, or floats.

    Rows are first hashed without telling their columns apart. That gives each column a
    fingerprint, with which the rows are hashed again. A class is known by its size until the
    classes have been ordered.
    """
    ranks = [_ranks(column) for column in values.T]
    labels = None
    if targets is not None and are_classes(targets):
        labels = targets
        targets = np.bincount(labels)[labels]
    hashes = np.zeros(len(values), np.uint64)
    for known in targets, weights, times:
        if known is not None:
            hashes = _hash(hashes + _ranks(known))
    unordered = sum(map(_hash, ranks), hashes)
    fingerprints = np.array([_hash(unordered + column).sum() for column in ranks])
    for column, fingerprint in zip(ranks, fingerprints, strict=True):
        hashes += _hash(column + fingerprint)
    classes = np.empty(0, np.int64)
    if labels is not None:
        classes = np.lexsort((_hash_by_key(hashes, labels), -np.bincount(labels)))
        hashes = _hash(hashes + np.argsort(classes).astype(np.uint64)[labels])
    if groups is None:
        rows = np.argsort(_scattered(hashes))
    else:
        rows = np.lexsort((hashes, _scattered(_hash_by_key(hashes, groups))[groups]))
    return ContentOrder(rows, np.argsort(fingerprints, kind="stable"), classes)


def _hash(numbers: Array) -> Hashes:
    """Scramble whole numbers by multiply and xorshift, so that their sums rarely collide."""
    hashes = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return hashes ^ (hashes >> np.uint64(29))


def _ranks(values: Array) -> NDArray[np.uint32]:
    return np.unique(values, return_inverse=True)[1].astype(np.uint32)


def _hash_by_key(hashes: Hashes, keys: Longs) -> Hashes:
    totals = np.zeros(keys.max() + 1, np.uint64)
    np.add.at(totals, keys, _hash(hashes))
    return totals


def _scattered(hashes: Hashes) -> Hashes:
    """Tell equal hashes apart by counting them, so that they do not sort together."""
    order = np.argsort(hashes)
    repeats = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    scattered = np.empty_like(hashes)
    scattered[order] = _hash(hashes[order] + _hash(repeats))
    return scattered
