"""Link identical rows into chains, so that each is stored and searched once.

`next_duplicate[row]` is the next higher row with the same bits, or -1.
"""

from typing import Any

import numpy as np

from nearkin.arrays import Array, Integers, Mask
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.simd import reinterpret


@inline
def _bits(value: float) -> np.uint64:
    return reinterpret(np.float64(value), np.uint64)


@inline
def _hash(row: Array) -> np.uint64:
    """Return 32 bits, by multiplying and shifting. The factors are those of SplitMix64."""
    state = np.uint64(0)
    for value in row:
        state = (state ^ _bits(value)) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
    return (state * np.uint64(0xBF58476D1CE4E5B9)) >> np.uint64(32)


@inline
def _same(first: Array, second: Array) -> bool:
    column = 0
    while column < len(first) and _bits(first[column]) == _bits(second[column]):
        column += 1
    return column == len(first)


@kernel
def link(table: Array, start: int, stop: int, slots: Integers, next_duplicate: Integers) -> None:
    """Enter rows into a hash table from the last, so that each slot ends with its lowest row."""
    for row in range(stop - 1, start - 1, -1):
        slot: Any = np.int64((_hash(table[row]) * np.uint64(len(slots))) >> np.uint64(32))
        while slots[slot] >= 0 and not _same(table[slots[slot]], table[row]):
            slot = slot + 1 if slot + 1 < len(slots) else 0
        next_duplicate[row] = slots[slot]
        slots[slot] = row


@kernel
def skip_hidden(next_duplicate: Integers, allowed: Mask) -> None:
    """Relink the chains past the rows that are not `allowed`."""
    for row in range(len(next_duplicate) - 1, -1, -1):
        if next_duplicate[row] >= 0 and not allowed[next_duplicate[row]]:
            next_duplicate[row] = next_duplicate[next_duplicate[row]]


@kernel
def propagate(next_duplicate: Integers, values: Integers) -> None:
    """Give every row in a chain the value of its first."""
    for row in range(len(next_duplicate)):
        if next_duplicate[row] >= 0:
            values[next_duplicate[row]] = values[row]
