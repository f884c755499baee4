"""The tile of the byte scan: the dot products of six queries with one panel, in registers.

A *word* is 32 bits that fill a vector's lanes with the same codes: four of them, or two twice over.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers
from nearkin.kernels import simd
from nearkin.kernels.byte_codes import ByteFormat, ByteLists
from nearkin.kernels.quantized_scan import TILE_QUERIES
from nearkin.kernels.registry import inline
from nearkin.kernels.simd import Vector, add_byte_products, byte_lanes, load, read, store

_UNSIGNED = 1 << 15  # added to a 16-bit sum, so that a logical shift rounds it down


class ByteQueries(NamedTuple):
    """Queries' residuals from one list's centre."""

    words: Integers  # queries x words
    starts: Integers  # queries x sections: the word that the sums start from


class Tile(NamedTuple):
    """Six of those, interleaved so that one register addresses them all."""

    words: Integers  # words x members
    starts: Integers  # sections x members


@inline
def as_word(values: Vector, form: ByteFormat) -> Vector:
    """Return the word, or a vector of them, that puts a 32-bit value's low bits in every lane."""
    return values if form.lane_pairs == 2 else (values & 0xFFFF) | (values << 16)


@inline
def set_query(queries: ByteQueries, query: int, form: ByteFormat, pairs: Array) -> None:
    """Turn pairs of codes into words. Each sum starts by taking off what the rows' offset adds."""
    first, section_pairs = query * queries.words.shape[1], form.section_axes >> 1
    for section in range(form.sections):
        total = simd.splat(np.int32(0), 8)
        for at in range(section * section_pairs, min((section + 1) * section_pairs, len(pairs)), 4):
            codes = load(pairs, at, 4)
            total += simd.convert(simd.reinterpret(codes, np.int8), np.int32)
            if form.lane_pairs == 2:
                store(queries.words, first + (at >> 1), simd.reinterpret(codes, np.int32))
            else:
                store(queries.words, first + at, as_word(simd.convert(codes, np.int32), form))
        start = (_UNSIGNED if form.shift else 0) - form.row_offset * simd.reduce_sum(total)
        store(queries.starts, query * form.sections + section, as_word(start, form))


@inline
def set_member(tile: Tile, member: int, queries: ByteQueries, query: int) -> None:
    length, sections = queries.words.shape[1], queries.starts.shape[1]
    for word in range(length):
        store(tile.words, word * TILE_QUERIES + member, read(queries.words, query * length + word))
    for section in range(sections):
        start = read(queries.starts, query * sections + section)
        store(tile.starts, section * TILE_QUERIES + member, start)


@inline
def section_sums(
    lists: ByteLists, panel: int, tile: Tile, section: int, ahead: int
) -> tuple[Vector, ...]:
    """Return each member's dot products with the panel's rows, over one section of the axes.

    Unless the constant `ahead` is 0, codes are prefetched that many pairs ahead.
    """
    words = lists.format.section_axes >> lists.format.lane_pairs
    _, length, stride = lists.words.shape
    at = section * TILE_QUERIES
    a, b = byte_lanes(read(tile.starts, at)), byte_lanes(read(tile.starts, at + 1))
    c, d = byte_lanes(read(tile.starts, at + 2)), byte_lanes(read(tile.starts, at + 3))
    e, f = byte_lanes(read(tile.starts, at + 4)), byte_lanes(read(tile.starts, at + 5))
    for word in range(section * words, min((section + 1) * words, length)):
        rows = simd.load_as(lists.words, (panel * length + word) * stride, a)
        if ahead:
            simd.prefetch_as(lists.words, (panel * length + word) * stride + ahead, a)
        at = word * TILE_QUERIES
        a = add_byte_products(a, rows, byte_lanes(read(tile.words, at)))
        b = add_byte_products(b, rows, byte_lanes(read(tile.words, at + 1)))
        c = add_byte_products(c, rows, byte_lanes(read(tile.words, at + 2)))
        d = add_byte_products(d, rows, byte_lanes(read(tile.words, at + 3)))
        e = add_byte_products(e, rows, byte_lanes(read(tile.words, at + 4)))
        f = add_byte_products(f, rows, byte_lanes(read(tile.words, at + 5)))
    return a, b, c, d, e, f


@inline
def add_section(form: ByteFormat, section: int, total: Vector, sums: Vector) -> Vector:
    """Add a section's sums, over `2 ** shift` and rounded down, to those of the earlier ones."""
    start = byte_lanes(as_word(-form.sections * (_UNSIGNED >> form.shift), form))
    return (total if section else start) + (sums >> form.shift)
