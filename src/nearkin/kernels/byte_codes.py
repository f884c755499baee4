"""Round the *residual* between a 16-bit point and its list's centre to bytes.

Each query has a step of its own, and each panel of rows has one, so short residuals lose no more of
their precision than long ones. A step is the smallest that keeps the codes within their format.

Without a byte dot product, x86 multiplies with `pmaddubsw`, which adds two products in 16 bits and
saturates. A row's byte is at most 255 and a query's code at most 63 in size, so it never does. Sums
of those are kept in 16 bits too, and wrap around. What wraps comes back, so a sum is right whenever
its true value fits. By the Cauchy-Schwarz inequality it does, if neither code is longer than 181.
Long points would be left with few steps for each axis, so that limit holds for each *section* of
the axes, and the sections' sums are scaled down before they are added.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers, Singles
from nearkin.kernels import simd
from nearkin.kernels.products import LINE_AXES
from nearkin.kernels.quantizer import AXES_AT_ONCE
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.runtime.targets import Target
from nearkin.kernels.simd import Vector, convert, load, read, reduce_sum, reinterpret, splat, store

INNER_RADIUS, OUTER_RADIUS, STEP, ERROR = range(4)  # the fields that describe a panel

_HIGHEST_ROW = 127.0
_SECTION_AXES = 128
_PREFETCHED_AXES = 128
# A float32 sum of up to 2**12 squares in each lane is off by under 2**-11 of itself. Scaling an
# axis is off by under 2**-15 of a step, which over 2**15 axes comes to under 2**-7.
_ERROR_FACTOR, _ERROR_STEPS = 1 + 2.0**-11, 2.0**-7


class ByteFormat(NamedTuple):
    lane_pairs: int  # how many pairs of bytes are multiplied into one lane: 1 or 2
    row_offset: int
    highest_query: float
    longest: float  # a section's length before rounding, which moves each axis by half a step
    section_axes: int
    sections: int
    shift: int  # the bits that each section's sum loses
    deficit: int  # the most that a dot product loses by that, in its own units

    @classmethod
    def of(cls, target: Target, axes: int) -> "ByteFormat":
        if target.has_byte_dot_product:  # 32 bits hold the products of 2**17 axes
            return cls(2, target.row_offset, 127.0, math.inf, axes, 1, 0, 0)
        vectors = axes // AXES_AT_ONCE
        section_axes = -(-vectors // -(-axes // _SECTION_AXES)) * AXES_AT_ONCE
        sections, longest = -(-axes // section_axes), 180 - math.sqrt(section_axes) / 2
        shift = (sections - 1).bit_length()
        deficit = sections if shift else 0
        return cls(1, target.row_offset, 63.0, longest, section_axes, sections, shift, deficit)


class ByteLists(NamedTuple):
    """Rows in lists, each of which fills whole panels. A *slot* is a row's place in those."""

    format: ByteFormat
    centres: Array  # lists x axes, in 16 bits
    starts: Integers  # each list's first panel, and then the number of panels
    members: Integers  # panels x slots: the row's position, or -1 for padding
    words: Array  # panels x words x (slots * lane_pairs), as pairs of bytes
    squares: Singles  # panels x slots: the squared length of the rounded residual, or infinity
    panels: Singles  # fields x panels, padded. The radii are those lengths' least and greatest
    by_product: bool = False  # whether rows are ranked by inner product; see `byte_bounds`


class Residual(NamedTuple):
    points: Array
    point: int
    centres: Array
    centre: int


@inline
def _axes_of(residual: Residual, first: int) -> Vector:
    points, point, centres, centre = residual
    values = convert(load(points, point * points.shape[1] + first, AXES_AT_ONCE), np.int32)
    origin = convert(load(centres, centre * points.shape[1] + first, AXES_AT_ONCE), np.int32)
    return convert(values - origin, np.float32)


@inline
def extents(residual: Residual, form: ByteFormat) -> tuple[Vector, float]:
    """Return the largest size in each lane, and the longest section's square if that matters."""
    axes = residual.points.shape[1]
    largest = splat(np.float32(1), AXES_AT_ONCE)
    longest = 0.0
    for section in range(form.sections):
        squares = splat(np.float32(0), AXES_AT_ONCE)
        first = section * form.section_axes
        for axis in range(first, min(first + form.section_axes, axes), AXES_AT_ONCE):
            values = _axes_of(residual, axis)
            largest = simd.maximum(largest, simd.absolute(values))
            squares += values * values
        if form.lane_pairs == 1:
            longest = max(longest, reduce_sum(squares))
    return largest, longest


@inline
def smallest_step(largest: Vector, longest: float, form: ByteFormat, highest: float) -> float:
    return max(simd.reduce_max(largest) / highest, math.sqrt(longest) / form.longest)


@inline
def round_residual(residual: Residual, scale: float, pairs: Array) -> tuple[float, float]:
    """Write the codes in pairs. Return the sums of their squares, and of their errors' squares."""
    squares = splat(np.int32(0), AXES_AT_ONCE)
    errors = splat(np.float32(0), AXES_AT_ONCE)
    for axis in range(0, residual.points.shape[1], AXES_AT_ONCE):
        exact = _axes_of(residual, axis) * scale
        rounded = simd.round_to_even(exact)
        codes = convert(rounded, np.int32)
        store(pairs, axis >> 1, reinterpret(convert(codes, np.int8), np.int16))
        squares += codes * codes
        errors += (exact - rounded) * (exact - rounded)
    return reduce_sum(squares), reduce_sum(errors)


@inline
def error_bound(squared_errors: float, step: float) -> float:
    return (math.sqrt(squared_errors) * _ERROR_FACTOR + _ERROR_STEPS) * step


@inline
def _panel_step(lists: ByteLists, points: Array, number: int, panel: int) -> float:
    largest, longest = splat(np.float32(1), AXES_AT_ONCE), 0.0
    for position in lists.members[panel]:
        if position >= 0:
            sizes, square = extents(Residual(points, position, lists.centres, number), lists.format)
            largest, longest = simd.maximum(largest, sizes), max(longest, square)
    return smallest_step(largest, longest, lists.format, _HIGHEST_ROW)


@kernel
def pack_bytes(
    lists: ByteLists, points: Array, number: int, span: tuple[int, int], pairs: Array
) -> None:
    """Fill a span of the panels of the list `number`, whose members are in place."""
    _, length, stride = lists.words.shape
    width, odd = lists.members.shape[1], lists.format.lane_pairs - 1
    flip = lists.format.row_offset * 0x101
    for panel in range(span[0], span[1]):
        step = _panel_step(lists, points, number, panel)
        least, greatest, most_errors = np.inf, 0.0, 0.0
        for slot in range(width):  # padding repeats the last row's codes
            coming = lists.members[min(panel + 1, span[1] - 1), slot] * points.shape[1]
            for axis in range(0, min(points.shape[1], _PREFETCHED_AXES), LINE_AXES):
                simd.prefetch(points, coming + axis)
            square, position = np.inf, lists.members[panel, slot]
            if position >= 0:
                residual = Residual(points, position, lists.centres, number)
                squares, errors = round_residual(residual, 1 / step, pairs)
                square, most_errors = squares * (step * step), max(most_errors, errors)
                least, greatest = min(least, square), max(greatest, square)
            lists.squares[panel, slot] = square
            first = panel * length * stride + (slot << odd)
            for word in range(length):
                if odd:
                    store(lists.words, first + word * stride, load(pairs, 2 * word, 2) ^ flip)
                else:
                    store(lists.words, first + word * stride, read(pairs, word) ^ flip)
        lists.panels[INNER_RADIUS, panel] = math.sqrt(least)
        lists.panels[OUTER_RADIUS, panel] = math.sqrt(greatest)
        lists.panels[STEP, panel] = step
        lists.panels[ERROR, panel] = error_bound(most_errors, step)
