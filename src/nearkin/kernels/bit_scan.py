"""The scan of packed bits, by vectorised population counts.

A byte shuffle looks up the count for each four bits of 64 rows at once (Muła, Kurz and Lemire,
"Faster Population Counts Using AVX2 Instructions", 2018). Each of a query's nibbles has a table of
how many bits differ from it, so no exclusive-or is needed. That takes rows in panels, as in PQ Fast
Scan (André, Kermarrec and Le Scouarnec, 2015)::

    panel 0:  byte 0 of rows 0 to 63,  byte 1 of rows 0 to 63, ...    panel 1:  byte 0 of row 64 ...

Counts are exact, and rows are met in order, so a row that only ties with the k-th is never kept.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Longs
from nearkin.kernels import simd
from nearkin.kernels.arguments import Results
from nearkin.kernels.distances import Formula, distances_from_counts
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.simd import Vector, convert, load, movemask, read, splat, store
from nearkin.kernels.tombstones import Tombstones, is_hidden
from nearkin.kernels.top_k import Heaps, finish_heaps, offer, start_heaps

PANEL_BIT_ROWS = 64
TILE_QUERIES = 4  # with the rows' nibbles, their sums fill AVX2's registers
SECTION_BYTES = 31  # a byte holds the count for so many
MOST_BITS = 1 << 23  # float32 holds the sum of two counts exactly

_CACHED_BYTES, _BLOCK_PANELS = 192 << 10, 64
_PREFETCHED_BYTES = 2048  # ahead, for a query that has the rows to itself
_GROUP = 8  # rows whose distances are computed together


class BitRows(NamedTuple):
    panels: Array  # panels x bytes x PANEL_BIT_ROWS, as int8
    set_bits: Integers  # by row, padded to whole panels; or empty, for the Hamming distance
    size: int  # rows
    columns: int


class BitQueries(NamedTuple):
    """The queries, padded to whole tiles, and the working space."""

    tables: Array  # of 16 bytes each
    offsets: Integers  # tiles x bytes x members x (low, high): where each nibble's table starts
    set_bits: Floats
    discount: float  # see `_set_limits`; negative if no share bounds the metric
    most_unlike: Longs  # the highest count that may pass
    most_share: Floats  # the highest share of both rows' set bits that it may be
    sums: Array  # sections x members x PANEL_BIT_ROWS, each less 128
    unlike: Integers  # one member's counts
    distances: Floats  # one group's


@inline
def _set_limits(rows: BitRows, asked: BitQueries, heaps: Heaps, query: int) -> None:
    """Turn the query's farthest distance `d` into limits on the count `u` of unlike bits.

    A Hamming distance is `u / columns`. With `s` bits set in both rows together, Dice's is `u / s`,
    and Jaccard's is at most `d` if `u / s <= d / (2 - d)`. A `discount` of 0 or 1 gives those.
    """
    farthest, is_full = min(heaps.limits[query], 1.0), heaps.sizes[query] == heaps.k
    most = rows.columns
    if len(rows.set_bits) == 0 or (is_full and farthest == 0):
        most = math.floor(farthest * rows.columns + 0.5) - is_full
    asked.most_unlike[query] = most
    share = farthest / (1 + asked.discount * (1 - farthest)) if asked.discount >= 0 else 1.0
    asked.most_share[query] = share * (1 + 2.0**-20)


@inline
def _count(asked: BitQueries, at: int, low: Vector, high: Vector) -> Vector:
    low_table = load(asked.tables, read(asked.offsets, at), 16)
    high_table = load(asked.tables, read(asked.offsets, at + 1), 16)
    return simd.look_up(low_table, low) + simd.look_up(high_table, high)


@inline
def _count_tile(rows: BitRows, asked: BitQueries, panel: int, tile: int, members: int) -> int:
    """Fill `sums` for a constant number of members, and return a bit for each that may have a hit.

    No whole count is lower than its last section's, which is all that is tested here.
    """
    width = rows.panels.shape[1]
    a = b = c = d = splat(np.int8(-128), PANEL_BIT_ROWS)
    for section in range(len(asked.sums)):
        a = b = c = d = splat(np.int8(-128), PANEL_BIT_ROWS)
        for byte in range(section * SECTION_BYTES, min((section + 1) * SECTION_BYTES, width)):
            start = (panel * width + byte) * PANEL_BIT_ROWS
            if members == 1:
                simd.prefetch(rows.panels, start + _PREFETCHED_BYTES)
            values = load(rows.panels, start, PANEL_BIT_ROWS)
            low, high = values & 15, values >> 4
            at = 2 * (tile * width + byte * TILE_QUERIES)
            a += _count(asked, at, low, high)
            b += _count(asked, at + 2, low, high)
            c += _count(asked, at + 4, low, high)
            d += _count(asked, at + 6, low, high)
        for member, sums in enumerate((a, b, c, d)):
            if member < members:
                store(asked.sums, (section * TILE_QUERIES + member) * PANEL_BIT_ROWS, sums)
    passed = 0
    for member, sums in enumerate((a, b, c, d)):
        if member < members:
            most = read(asked.most_unlike, tile + member)
            passed |= int(most >= 0 and movemask(sums <= min(most, 255) - 128) != 0) << member
    return passed


@inline
def _passing_rows(rows: BitRows, asked: BitQueries, panel: int, query: int) -> int:
    """Add up the query's sections in `unlike`, and return a bit for each row within its limits."""
    unlike = splat(np.int32(128 * len(asked.sums)), PANEL_BIT_ROWS)
    for section in range(len(asked.sums)):
        at = (section * TILE_QUERIES + (query & (TILE_QUERIES - 1))) * PANEL_BIT_ROWS
        unlike += convert(load(asked.sums, at, PANEL_BIT_ROWS), np.int32)
    store(asked.unlike, 0, unlike)
    if len(rows.set_bits) == 0:
        return movemask(unlike <= read(asked.most_unlike, query))
    set_bits = convert(load(rows.set_bits, panel * PANEL_BIT_ROWS, PANEL_BIT_ROWS), np.float32)
    most = (set_bits + read(asked.set_bits, query)) * read(asked.most_share, query)
    return movemask(convert(unlike, np.float32) <= most)


@inline
def _offer_rows(
    formula: Formula,
    rows: BitRows,
    tombstones: Tombstones,
    asked: BitQueries,
    heaps: Heaps,
    panel: int,
    query: int,
) -> None:
    first = panel * PANEL_BIT_ROWS
    passing = _passing_rows(rows, asked, panel, query)
    passing &= ~(-2 << (min(rows.size - first, PANEL_BIT_ROWS) - 1))
    while passing:
        group = simd.trailing_zeros(passing) & -_GROUP
        unlike = set_bits = convert(load(asked.unlike, group, _GROUP), np.float64)
        if len(rows.set_bits):
            set_bits = convert(load(rows.set_bits, first + group, _GROUP), np.float64)
        in_query, columns = read(asked.set_bits, query), float(rows.columns)
        distances = distances_from_counts(formula, unlike, set_bits, in_query, columns)
        chosen = (passing >> group) & (2**_GROUP - 1)
        passing ^= chosen << group
        if heaps.sizes[query] == heaps.k:
            chosen &= movemask(distances < read(heaps.limits, query))
        if not chosen:
            continue
        store(asked.distances, 0, distances)
        while chosen:
            lane = simd.trailing_zeros(chosen)
            chosen &= chosen - 1
            if not is_hidden(tombstones, first + group + lane):
                offer(heaps, query, read(asked.distances, lane), first + group + lane)
        _set_limits(rows, asked, heaps, query)


@kernel
def scan_bits(
    formula: Formula,
    rows: BitRows,
    tombstones: Tombstones,
    asked: BitQueries,
    heaps: Heaps,
    results: Results,
    span: tuple[int, int],
    cancelled: Array,
) -> None:
    """Search a `span` of the panels. A query that has k rows at distance 0 looks no further."""
    count = len(heaps.sizes)
    start_heaps(heaps)
    asked.most_unlike[:] = -1
    for query in range(count):
        _set_limits(rows, asked, heaps, query)
    block_panels = max(1, min(_CACHED_BYTES // rows.panels.strides[0], _BLOCK_PANELS))
    for block in range(span[0], span[1], block_panels):
        if simd.is_set(cancelled):
            return
        for tile in range(0, count, TILE_QUERIES):
            if not simd.any_lane(load(asked.most_unlike, tile, TILE_QUERIES) >= 0):
                continue
            for panel in range(block, min(block + block_panels, span[1])):
                if tile + 1 == count:  # LLVM drops the other three sums
                    passed = _count_tile(rows, asked, panel, tile, 1)
                else:
                    passed = _count_tile(rows, asked, panel, tile, TILE_QUERIES)
                while passed:
                    query = tile + simd.trailing_zeros(passed)
                    passed &= passed - 1
                    _offer_rows(formula, rows, tombstones, asked, heaps, panel, query)
    finish_heaps(heaps, results)
