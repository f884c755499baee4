"""Find a row by its id, in a hash table with linear probing that is at most half full."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Integers, Longs
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.simd import prefetch, read, store
from nearkin.kernels.tombstones import Tombstones, is_hidden

_AHEAD = 16  # ids, so that the fetching of their slots overlaps


class IdTable(NamedTuple):
    """Both arrays are empty if the ids are the row numbers. Removed rows may repeat an id."""

    ids: Longs  # by row number, and last of all -1, so that padding maps to itself
    slots: Integers  # a row number, or -1


@inline
def _home_slot(table: IdTable, key: int) -> Any:
    """The factors are those of SplitMix64, so that ids in any regular pattern are spread."""
    state = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(((state >> np.uint64(32)) * np.uint64(len(table.slots))) >> np.uint64(32))


@kernel
def enter_rows(table: IdTable, start: int, stop: int) -> None:
    """Enter the rows `start` to `stop`. Any later row in a slot is left from a failed update."""
    for row in range(start, stop):
        prefetch(table.slots, _home_slot(table, read(table.ids, min(row + _AHEAD, stop - 1))))
        slot = _home_slot(table, read(table.ids, row))
        while 0 <= read(table.slots, slot) < row:
            slot = slot + 1 if slot + 1 < len(table.slots) else 0
        store(table.slots, slot, row)


@inline
def _find(table: IdTable, count: int, tombstones: Tombstones, key: int) -> Any:
    if len(table.slots) == 0:
        return key if 0 <= key < count and not is_hidden(tombstones, key) else -1
    slot = _home_slot(table, key)
    for _ in range(len(table.slots)):
        row: Any = np.int64(read(table.slots, slot))
        if not 0 <= row < count:
            break
        if read(table.ids, row) == key and not is_hidden(tombstones, row):
            return row
        slot = slot + 1 if slot + 1 < len(table.slots) else 0
    return -1


@kernel
def find_rows(
    table: IdTable, count: int, tombstones: Tombstones, wanted: Longs, rows: Longs
) -> int:
    """Write each id's live row among the first `count`, or -1. Return how many were found."""
    found, last = 0, len(wanted) - 1
    for at in range(len(wanted)):
        if len(table.slots):  # fetch a slot, and later the id of the row that it names
            prefetch(table.slots, _home_slot(table, read(wanted, min(at + 2 * _AHEAD, last))))
            coming = _home_slot(table, read(wanted, min(at + _AHEAD, last)))
            prefetch(table.ids, read(table.slots, coming))
        rows[at] = _find(table, count, tombstones, read(wanted, at))
        found += rows[at] >= 0
    return found
