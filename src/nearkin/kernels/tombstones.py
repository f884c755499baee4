"""Hide removed rows, without copying anything or disturbing a search that is under way.

This is multiversion concurrency control (Bernstein and Goodman, 1983). A removal *stamps* its rows
with the next version number, in an array that all versions share. A search hides only the rows
whose stamps are no higher than the version that it started with.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Integers, Longs, Mask
from nearkin.kernels.registry import inline
from nearkin.kernels.simd import read


class Tombstones(NamedTuple):
    stamps: Integers  # by row number: the version that removed the row, or 0
    version: Longs  # one number, so that a prepared query can be given another; 0 hides nothing

    @classmethod
    def on_all_but(cls, rows: Longs, count: int) -> "Tombstones":
        stamps = np.ones(count, np.int32)
        stamps[rows] = 0
        return cls(stamps, np.ones(1, np.int64))

    def live_mask(self, count: int) -> Mask:
        stamps = self.stamps[:count]
        return (stamps == 0) | (stamps > int(self.version[0]))


NO_TOMBSTONES = Tombstones(np.empty(0, np.int32), np.zeros(1, np.int64))


@inline
def hides_any(tombstones: Tombstones) -> bool:
    return read(tombstones.version, 0) != 0


@inline
def is_hidden(tombstones: Tombstones, row: int) -> bool:
    version = read(tombstones.version, 0)
    return version != 0 and 0 < read(tombstones.stamps, row) <= version


@inline
def first_live(tombstones: Tombstones, next_duplicate: Integers, row: int) -> int:
    """Return the first row that is not hidden in the chain of duplicates from `row`, or -1."""
    live: Any = np.int64(row)
    while live >= 0 and is_hidden(tombstones, live):
        live = np.int64(read(next_duplicate, live) if len(next_duplicate) else -1)
    return live
