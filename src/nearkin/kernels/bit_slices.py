"""Rows of bits, stored a column at a time, and population counts down those columns.

A *slice* holds one bit of each of a panel's 512 rows, in one cache line. So one operation on a
vector serves 512 rows, and a query reads only the slices of its own set bits::

    panel 0:  bit 0 of rows 0 to 511,  bit 1 of them,  ...,  a slice of zeros      panel 1: ...

Numbers are sliced too (O'Neil and Quass, "Improved Query Performance with Variant Indexes", 1997):
*plane* `p` has bit `p` of each row's number. Slices are added sixteen at a time by the carry-save
adders of the Harley-Seal population count (Muła, Kurz and Lemire, "Faster Population Counts Using
AVX2 Instructions", 2018).
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers, Longs
from nearkin.kernels import simd
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.simd import Vector, carry_save, convert, load, read, splat, store

SLICE_WORDS, GROUP_ROWS = 8, 64  # each word of a slice is one *group* of the rows
SLICE_ROWS = SLICE_WORDS * GROUP_ROWS
ADDED_AT_ONCE, WAITING_CARRIES = 16, 4
LEAST_PLANES = 4  # these stay in registers while slices are added


class Addends(NamedTuple):
    """Some slices of the panel that starts at the word `first`, as a span of a list."""

    slices: Longs
    first: int
    offsets: Integers  # from there, padded with the slice of zeros to a multiple of ADDED_AT_ONCE
    start: int
    stop: int


@inline
def _slice(addends: Addends, at: int) -> Vector:
    return load(addends.slices, addends.first + read(addends.offsets, at), SLICE_WORDS)


@inline
def _four_slices(addends: Addends, at: int) -> tuple[Vector, ...]:
    return (
        _slice(addends, at),
        _slice(addends, at + 1),
        _slice(addends, at + 2),
        _slice(addends, at + 3),
    )


@inline
def _plane(planes: Longs, number: int) -> Vector:
    return load(planes, number * SLICE_WORDS, SLICE_WORDS)


@inline
def _add_four(four: tuple[Vector, ...], ones: Vector, twos: Vector) -> tuple[Any, Any, Any]:
    ones, early = carry_save(ones, four[0], four[1])
    ones, late = carry_save(ones, four[2], four[3])
    twos, carry = carry_save(twos, early, late)
    return ones, twos, carry


@inline
def _ripple(planes: Longs, first: int, depth: int, carry: Vector) -> None:
    """Add one slice to the planes from the word `first` up."""
    for at in range(first, depth * SLICE_WORDS, SLICE_WORDS):
        bits = load(planes, at, SLICE_WORDS)
        store(planes, at, bits ^ carry)
        carry = carry & bits


@inline
def _add_carries(planes: Longs, first: int, depth: int, carries: Longs) -> None:
    """Add four slices, which is quicker than rippling each."""
    ones, twos, carry = _add_four(
        (_plane(carries, 0), _plane(carries, 1), _plane(carries, 2), _plane(carries, 3)),
        load(planes, first, SLICE_WORDS),
        load(planes, first + SLICE_WORDS, SLICE_WORDS),
    )
    store(planes, first, ones)
    store(planes, first + SLICE_WORDS, twos)
    _ripple(planes, first + 2 * SLICE_WORDS, depth, carry)


@inline
def add_slices(addends: Addends, planes: Longs, lowest: int, carries: Longs, ahead: int) -> None:
    """Add the slices to the planes, which can hold the sum, each with the weight of `lowest`.

    Unless `ahead` is 0, the slices that many words later are prefetched.
    """
    first, depth, waiting = lowest * SLICE_WORDS, len(planes), 0
    sixteens = first + LEAST_PLANES * SLICE_WORDS
    ones, twos = _plane(planes, lowest), _plane(planes, lowest + 1)
    fours, eights = _plane(planes, lowest + 2), _plane(planes, lowest + 3)
    for at in range(addends.start, addends.stop, ADDED_AT_ONCE):
        if ahead:
            for each in range(at, at + ADDED_AT_ONCE):
                simd.prefetch(addends.slices, addends.first + ahead + read(addends.offsets, each))
        ones, twos, early = _add_four(_four_slices(addends, at), ones, twos)
        ones, twos, late = _add_four(_four_slices(addends, at + 4), ones, twos)
        fours, first_eight = carry_save(fours, early, late)
        ones, twos, early = _add_four(_four_slices(addends, at + 8), ones, twos)
        ones, twos, late = _add_four(_four_slices(addends, at + 12), ones, twos)
        fours, second_eight = carry_save(fours, early, late)
        eights, carry = carry_save(eights, first_eight, second_eight)
        store(carries, waiting * SLICE_WORDS, carry)
        waiting += 1
        if waiting == WAITING_CARRIES:
            _add_carries(planes, sixteens, depth, carries)
            waiting = 0
    for each in range(waiting):
        _ripple(planes, sixteens, depth, _plane(carries, each))
    for plane, bits in enumerate((ones, twos, fours, eights)):
        store(planes, first + plane * SLICE_WORDS, bits)


@inline
def at_least(planes: Longs, least: int) -> Vector:
    """Return a bit for each row whose number is `least` or more, which must fit in the planes.

    That is the last carry in subtracting it, by two's complement.
    """
    passing = splat(-1, SLICE_WORDS)
    for plane in range(len(planes)):
        negated = splat((least >> plane & 1) - 1, SLICE_WORDS)
        _, passing = carry_save(negated, _plane(planes, plane), passing)
    return passing


@inline
def _as_bytes(planes: Longs, first: int, depth: int) -> Vector:
    """Return a byte for each row of a group, from up to eight planes."""
    values = splat(np.int8(0), GROUP_ROWS)
    for plane in range(depth):
        is_set = simd.mask_of_bits(read(planes, first + plane * SLICE_WORDS))
        values = simd.where(is_set, values | (1 << plane), values)
    return values


@inline
def as_numbers(planes: Longs, first: int, depth: int) -> Vector:
    """Return the number of each row in the group whose lowest plane is the word `first`."""
    numbers = splat(np.int32(0), GROUP_ROWS)
    for low in range(0, depth, 8):
        values = _as_bytes(planes, first + low * SLICE_WORDS, min(depth - low, 8))
        numbers = numbers | ((convert(values, np.int32) & 255) << low)
    return numbers


@inline
def _first_word(slices: Longs, group: int) -> int:
    return group // SLICE_WORDS * slices.shape[1] * SLICE_WORDS + group % SLICE_WORDS


@kernel
def slice_groups(groups: Array, slices: Longs) -> None:
    """Fill panels from int8 `groups` x bytes x rows."""
    width = groups.shape[1]
    for group in range(len(groups)):
        first = _first_word(slices, group)
        for byte in range(width):
            values = load(groups, (group * width + byte) * GROUP_ROWS, GROUP_ROWS)
            for bit in range(8):
                word = simd.movemask((values & (1 << bit)) != 0)
                store(slices, first + (8 * byte + bit) * SLICE_WORDS, word)


@kernel
def join_groups(slices: Longs, numbers: Longs, groups: Array) -> None:
    """Undo `slice_groups`, for the groups with these `numbers`."""
    width = groups.shape[1]
    for at in range(len(numbers)):
        first = _first_word(slices, numbers[at])
        for byte in range(width):
            values = _as_bytes(slices, first + 8 * byte * SLICE_WORDS, 8)
            store(groups, (at * width + byte) * GROUP_ROWS, values)


@kernel
def count_set_bits(slices: Longs, offsets: Integers, counts: Longs, carries: Longs) -> None:
    """Add the slices at `offsets` in each panel to its planes of `counts`."""
    for panel in range(len(slices)):
        addends = Addends(slices, panel * slices.shape[1] * SLICE_WORDS, offsets, 0, len(offsets))
        add_slices(addends, counts[panel], 0, carries, 0)
