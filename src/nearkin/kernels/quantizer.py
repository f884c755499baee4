"""The scalar quantizer: round points to small integer *codes*, and bound what that can hide.

Points are first clipped to the quantizer's box, and then drawn in to a ball around its centre.
Neither ever moves two points apart. So for points `x`, `q` and their codes `X`, `Q`, in steps::

    |X - Q| - rounding(x) - rounding(q)  <=  |x - q|  <=  |X - Q| + error(x) + error(q)

The quantization `error` is measured from the point itself, and `rounding` from the clipped point.
An outlier therefore loosens only its own upper bound.

`|X - Q|` comes from a *score*, an exact integer that is higher for nearer codes. For sums of
squares, with the query's `offset = |Q|^2`::

    score = X.Q - floor(|X|^2 / 2),  so that  |X - Q|^2 = offset - 2 * score + (0 or 1)

For sums of absolute values, the score is minus that sum. Codes are multiplied a *word* at a time,
which is as many as fill a SIMD lane.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin.arrays import Array, Floats
from nearkin.kernels import simd
from nearkin.kernels.reduced_distances import Reduced, accumulate, to_distance
from nearkin.kernels.registry import inline, kernel, method
from nearkin.kernels.simd import Vector, convert, maximum, minimum, multiply_add, reduce_sum

Scoring: TypeAlias = Any  # one of the two classes below

AXES_AT_ONCE = 8
# Scaling to steps is off by 2 ulps of the code, and the sums by less than this fraction.
_SAFETY = 1e-6
_SHORTEST = 1e-140  # its square does not underflow, nor its step times the rows'
_ADD_128 = -0x7F7F7F7F7F7F7F80  # flipping each byte's top bit makes it unsigned


class ScalarQuantizer(NamedTuple):
    centre: Floats  # padded with zeros to a multiple of AXES_AT_ONCE
    step: float
    highest: float  # codes run from -highest - 1 to highest
    longest: float  # the ball's radius, which keeps sums of products within 32 bits


class Encoded(NamedTuple):
    codes: Array  # points x axes, padded with zeros
    squares: Floats  # the sum of each point's squared codes
    roundings: Floats
    errors: Floats

    def in_words(self, word_type: np.dtype[Any]) -> "Encoded":
        return self._replace(codes=self.codes.view(word_type))


def _distance_range(_scoring: Scoring, offset: float, score: int) -> tuple[float, float]:
    squared = offset - 2.0 * score
    return math.sqrt(max(squared, 0.0)), math.sqrt(squared + 1.0)


add_word = method("add_word")  # (scoring, scores, a word of each row, the query's word) -> scores
# The defaults below are for sums of squares.
# (scoring, a row's sum of squared codes) -> the score that it starts from
row_bias = method("row_bias", lambda _scoring, squares: -(np.int64(squares) >> 1))
# (scoring, offset, score) -> the least and the greatest distance between the codes
distance_range = method("distance_range", _distance_range)
# (scoring, offset, distance) -> the score of a code that far away
score_at = method("score_at", lambda _scoring, offset, distance: (offset - distance * distance) / 2)


class ShortProducts(NamedTuple):
    """Two 16-bit codes to a 32-bit word."""

    flip: int = 0  # the bits of each word to invert

    def add_word(self, scores: Vector, rows: Vector, word: int) -> Vector:
        return simd.add_short_products(scores, rows, word)


class ByteDifferences(NamedTuple):
    """Eight 8-bit codes to a 64-bit word. Neither a bias nor the offset plays a part."""

    flip: int = _ADD_128

    def add_word(self, scores: Vector, rows: Vector, word: int) -> Vector:
        return simd.subtract_byte_differences(scores, rows, word)

    def row_bias(self, _squares: float) -> int:
        return 0

    def distance_range(self, _offset: float, score: int) -> tuple[float, float]:
        return -float(score), -float(score)

    def score_at(self, _offset: float, distance: float) -> float:
        return -distance


@inline
def _encode_one(
    points: Array, point: int, shrink: float, quantizer: Any, reduced: Reduced, encoded: Encoded
) -> float:
    """Return the length of the point as it was rounded."""
    axes, padded_axes = points.shape[1], len(quantizer.centre)
    scale = 1.0 / quantizer.step
    lengths = squares = rounding = error = simd.splat(0.0, AXES_AT_ONCE)
    for axis in range(0, axes, AXES_AT_ONCE):
        if axis + AXES_AT_ONCE <= axes:
            given = simd.load(points, point * axes + axis, AXES_AT_ONCE)
        else:
            real = simd.lane_indices(np.int32, AXES_AT_ONCE) < axes - axis
            given = simd.masked_load(points, point * axes + axis, real)
        values = convert(given, np.float64)
        exact = (values - simd.load(quantizer.centre, axis, AXES_AT_ONCE)) * scale
        clipped = minimum(maximum(exact, -quantizer.highest - 1.0), quantizer.highest) * shrink
        codes = simd.round_to_even(clipped)
        narrow = convert(convert(codes, np.int32), encoded.codes.dtype)
        simd.store(encoded.codes, point * padded_axes + axis, narrow)
        lengths = multiply_add(clipped, clipped, lengths)
        squares = multiply_add(codes, codes, squares)
        rounding = accumulate(reduced, rounding, clipped - codes)
        error = accumulate(reduced, error, exact - codes)
    encoded.squares[point] = reduce_sum(squares)
    encoded.roundings[point] = to_distance(reduced, reduce_sum(rounding)) * (1 + _SAFETY) + _SAFETY
    encoded.errors[point] = to_distance(reduced, reduce_sum(error)) * (1 + _SAFETY) + _SAFETY
    return math.sqrt(reduce_sum(lengths))


@kernel
def encode(points: Array, quantizer: ScalarQuantizer, reduced: Reduced, encoded: Encoded) -> None:
    """Quantize C-ordered float points."""
    for point in range(len(points)):
        length = _encode_one(points, point, 1.0, quantizer, reduced, encoded)
        if length > quantizer.longest:
            _encode_one(points, point, quantizer.longest / length, quantizer, reduced, encoded)


@kernel
def encode_directions(
    points: Floats,
    rows: ScalarQuantizer,
    unit: ScalarQuantizer,
    reduced: Reduced,
    encoded: Encoded,
    terms: Floats,
) -> None:
    """Quantize queries for inner products: as `unit` would, but each with a step of its own.

    `terms` gets each one's step, and its product with the rows' centre. A query that is too short
    to scale gets an infinite error.
    """
    for point in range(len(points)):
        squares = products = simd.splat(0.0, AXES_AT_ONCE)
        for axis in range(0, points.shape[1], AXES_AT_ONCE):
            real = simd.lane_indices(np.int32, AXES_AT_ONCE) < points.shape[1] - axis
            values = simd.masked_load(points, point * points.shape[1] + axis, real)
            squares = multiply_add(values, values, squares)
            products = multiply_add(values, simd.load(rows.centre, axis, AXES_AT_ONCE), products)
        length = math.sqrt(reduce_sum(squares))
        step = max(length, _SHORTEST) / (unit.highest - 1)
        own = ScalarQuantizer(unit.centre, step, unit.highest, unit.longest)
        _encode_one(points, point, 1.0, own, reduced, encoded)
        terms[point, 0], terms[point, 1] = step, reduce_sum(products)
        if length < _SHORTEST:
            encoded.errors[point] = np.inf
