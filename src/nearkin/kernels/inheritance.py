"""What a self-join passes on, from the rows that have been asked to those that have not.

Each row keeps the nearest few of the queries that have measured it, as *entries*: the squared
distance between their 16-bit codes, and below that the query's slot. Entries only ever fall. So no
query that was left out is nearer than a row's highest entry, and any reach that a thread derives
from an older one is merely too long.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Longs, Singles
from nearkin.kernels import simd
from nearkin.kernels.registry import inline
from nearkin.kernels.simd import read, store

SLOT_BITS = 31
NO_ENTRY = 2**63 - 1
CLOSED = -1.0  # as a reach: the row's turn has come, and it takes no more


class Inheritance(NamedTuple):
    entries: Longs  # slots x a few more than k; or empty, if this is no self-join
    reaches: Singles  # panels x slots
    panel_reaches: Singles  # the longest of each, padded
    first_slot: int = 0  # of the first query; the others follow it
    first_panel: int = 0  # the rows before it have passed on what they found


NO_INHERITANCE = Inheritance(
    np.empty((0, 0), np.int64), np.empty((0, 0), np.float32), np.empty(0, np.float32)
)


@inline
def pass_on(heirs: Inheritance, slot: int, query: int, square: int, margin: float) -> None:
    """Offer a query to the row at `slot`, whose reach is then its highest entry plus `margin`."""
    count, width = heirs.entries.shape[1], heirs.reaches.shape[1]
    reach = np.float64(read(heirs.reaches, slot))
    if square > reach * abs(reach):
        return
    entry = (square << SLOT_BITS) | (heirs.first_slot + query)
    while True:
        place, highest, second = 0, -1, -1
        for at in range(slot * count, (slot + 1) * count):
            other = read(heirs.entries, at)
            place = simd.select(other > highest, at, place)
            highest, second = max(highest, other), max(second, min(highest, other))
        if entry >= highest:
            return
        if simd.compare_and_swap(heirs.entries, place, highest, entry):
            break
    shorter = math.sqrt(max(second, entry) >> SLOT_BITS) + margin
    store(heirs.reaches, slot, shorter * (1 + 2.0**-22))
    longest = simd.splat(np.float32(CLOSED), 16)
    for at in range(slot & -width, (slot & -width) + width, 16):
        longest = simd.maximum(longest, simd.load(heirs.reaches, at, 16))
    store(heirs.panel_reaches, slot >> simd.trailing_zeros(width), simd.reduce_max(longest))
