"""The ids of one segment's rows, or of the write buffer's, and which of them have been removed."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Longs
from nearkin.kernels.id_table import IdTable, enter_rows, find_rows
from nearkin.kernels.tombstones import NO_TOMBSTONES, Tombstones

ROW_NUMBERS = IdTable(np.empty(0, np.int64), np.empty(0, np.int32))

_MANY_IDS = 4096
_MASKING_GAIN = 5  # looking a row's id up in a mask is so much quicker than hashing an id


def empty_table(capacity: int) -> IdTable:
    return IdTable(np.full(capacity + 1, -1), np.full(2 * capacity, -1, np.int32))


def make_table(ids: Longs | None) -> IdTable:
    """Index distinct `ids`, unless they are the row numbers."""
    if ids is None or (ids[-1] == len(ids) - 1 and (ids[1:] > ids[:-1]).all()):
        return ROW_NUMBERS
    table = empty_table(len(ids))
    table.ids[:-1] = ids
    enter_rows.bind(table)(0, len(ids))
    return table


class RowIds(NamedTuple):
    """One version. The arrays are shared with the others, and changed only where none looks."""

    table: IdTable
    size: int  # rows, removed ones too
    tombstones: Tombstones  # its version is the number of rows removed
    live_count: int
    # The latest stamping: the version that it started from, and its rows. If the update then
    # failed, or a fork cut it short, the next one takes those stamps back.
    stamped: list[tuple[int, Longs]]

    @classmethod
    def of(cls, table: IdTable, count: int, capacity: int = 0) -> "RowIds":
        stamps = np.zeros(capacity or count, np.int32)  # these take no memory until written
        return cls(table, count, Tombstones(stamps, NO_TOMBSTONES.version), count, [])

    @property
    def removed_count(self) -> int:
        return self.size - self.live_count

    def find(self, ids: Longs) -> Longs:
        """Return each id's live row, or -1."""
        rows = np.empty(len(ids), np.int64)
        find_rows(self.table, self.size, self.tombstones, ids, rows)
        return rows

    def rows_among(self, ids: Longs) -> Longs:
        """Return the live rows that have any of some rising ids."""
        if self.table is ROW_NUMBERS and self.live_count == self.size:
            return ids[: ids.searchsorted(self.size)]
        if len(ids) > _MANY_IDS and max(self.size, ids[-1] // 8) < _MASKING_GAIN * len(ids):
            return self._rows_by_mask(ids)
        rows = self.find(ids)
        return rows[rows >= 0]

    def _rows_by_mask(self, ids: Longs) -> Longs:
        is_wanted = np.zeros(ids[-1] + 2, bool)  # the last place stands for all higher ids
        is_wanted[ids] = True
        own = np.arange(self.size) if self.table is ROW_NUMBERS else self.table.ids[: self.size]
        chosen = is_wanted.take(own, mode="clip")
        if self.removed_count:
            chosen &= self.tombstones.live_mask(self.size)
        return np.flatnonzero(chosen)

    def live_rows(self) -> Longs:
        if self.live_count == self.size:
            return np.arange(self.size)
        return np.flatnonzero(self.tombstones.live_mask(self.size))

    def ids_of(self, rows: Array) -> Array:
        """Return the ids of some rows, and -1 for -1."""
        return rows if self.table is ROW_NUMBERS else self.table.ids[rows]

    def without(self, rows: Longs) -> "RowIds":
        """Return the next version, in which these distinct, live rows are removed."""
        stamps, version = self.tombstones.stamps, self.removed_count + len(rows)
        for removed_before, abandoned in self.stamped:
            if removed_before == self.removed_count:
                stamps[abandoned] = 0
        self.stamped[:] = [(self.removed_count, rows)]
        stamps[rows] = version
        tombstones = Tombstones(stamps, np.array([version]))
        return RowIds(self.table, self.size, tombstones, self.size - version, self.stamped)
