"""Exact arithmetic on 16-bit codes: distances, projections, and products with a few *factors*.

Products use the quantized scan's tile, which is twice as fast as float32, and unlike BLAS stays on
the calling thread.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers, Longs
from nearkin.kernels import simd
from nearkin.kernels.quantized_scan import TILE_QUERIES, score_tile
from nearkin.kernels.quantizer import AXES_AT_ONCE, ShortProducts
from nearkin.kernels.registry import dot_product_kernel, inline, kernel
from nearkin.kernels.simd import add_short_products, convert, load, reinterpret, store

# Within these, two codes differ by less than 2**15 on any axis, and by less than 2**16 in all.
HIGHEST_CODE, LONGEST_CODE = 2.0**14 - 1, 32_000.0
LINE_AXES = 32  # in a cache line


class Factors(NamedTuple):
    """A few codes, in panels."""

    scoring: ShortProducts
    words: Integers  # panels x words of a code x lanes
    biases: Integers  # added to each one's products


@inline
def squared_distance(left: Array, one: int, right: Array, other: int) -> Any:
    """Return the exact squared distance between two 16-bit codes. It fits in 32 unsigned bits."""
    axes = left.shape[1]
    whole = axes & -LINE_AXES
    wide = simd.splat(np.int32(0), 16)
    for axis in range(0, whole, LINE_AXES):
        gaps = load(left, one * axes + axis, LINE_AXES) - load(
            right, other * axes + axis, LINE_AXES
        )
        wide = add_short_products(wide, reinterpret(gaps, np.int32), reinterpret(gaps, np.int32))
    total = np.int64(simd.reduce_sum(wide))
    for axis in range(whole, axes, AXES_AT_ONCE):
        last = load(left, one * axes + axis, AXES_AT_ONCE)
        words = reinterpret(last - load(right, other * axes + axis, AXES_AT_ONCE), np.int32)
        total += simd.reduce_sum(add_short_products(simd.splat(np.int32(0), 4), words, words))
    return total & 0xFFFFFFFF


@dot_product_kernel
def multiply(words: Integers, factors: Factors, products: Integers) -> None:
    """Multiply codes, given in words, by each factor. There must be a tile of them or more."""
    panels, _, width = factors.words.shape
    for first in range(0, len(words), TILE_QUERIES):
        tile = min(first, len(words) - TILE_QUERIES)
        for panel in range(panels):
            for member, scores in enumerate(score_tile(factors, words, panel, tile)):
                store(products, (tile + member) * products.shape[1] + panel * width, scores)


@kernel
def finish_projection(
    codes: Array, origin: Array, products: Integers, scale: float, projected: Array
) -> None:
    """Scale, clip and round each code's products. The last axis gets the length of what is left.

    That axis's own factor must be zero, as must the one code in `origin`.
    """
    axes = projected.shape[1]
    for point in range(len(projected)):
        total = simd.splat(0.0, AXES_AT_ONCE)
        for axis in range(0, axes, AXES_AT_ONCE):
            exact = load(products, point * products.shape[1] + axis, AXES_AT_ONCE)
            values = convert(exact, np.float64) * scale
            total += values * values
            clipped = simd.minimum(simd.maximum(values, -HIGHEST_CODE), HIGHEST_CODE)
            rounded = convert(simd.round_to_even(clipped), np.int32)
            store(projected, point * axes + axis, convert(rounded, np.int16))
        left = squared_distance(codes, point, origin, 0) - simd.reduce_sum(total)
        store(projected, (point + 1) * axes - 1, np.int64(math.sqrt(max(left, 0.0)) + 0.5))


@kernel
def distances_to_centres(points: Array, centres: Array, numbers: Longs, distances: Array) -> None:
    """Write each point's distance to the centre that `numbers` gives it, rounded down."""
    for point in range(len(points)):
        square = squared_distance(points, point, centres, numbers[point])
        distances[point] = np.int64(math.sqrt(square))


@kernel
def sum_by_list(points: Array, numbers: Longs, sums: Longs) -> None:
    """Add each point to the row of `sums` that `numbers` gives it."""
    axes = points.shape[1]
    for point in range(len(points)):
        for axis in range(0, axes, AXES_AT_ONCE):
            at = numbers[point] * axes + axis
            values = convert(load(points, point * axes + axis, AXES_AT_ONCE), np.int64)
            store(sums, at, load(sums, at, AXES_AT_ONCE) + values)
