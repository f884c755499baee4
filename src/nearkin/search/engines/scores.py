"""The screen's *scores*: exact integers, higher for nearer codes, that give the span between them.

For sums of squares, with codes `X` and `Q`,

    score = X.Q - floor(|X|^2 / 2),  so that  |X - Q|^2 = origin - 2 * score + (0 or 1)

where the query's `origin` is `|Q|^2`. For sums of absolute values, the score is minus that sum.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.search.engines import words
from nearkin.search.metrics import estimates
from nearkin.search.runtime.compiling import method
from nearkin.search.runtime.lanes import Lanes


def _half_square(_scoring: Any, squares: float) -> Any:
    return -(np.int64(squares) >> 1)


def _roots(_scoring: Any, origin: float, score: int) -> tuple[float, float]:
    squared = origin - 2.0 * score
    return math.sqrt(max(squared, 0.0)), math.sqrt(squared + 1.0)


# (scoring, scores, the rows' words, the query's word) -> scores
add_word = method("add_word")
# (scoring, a query's sum of squared codes, its sum of codes) -> origin
origin_of = method("origin_of")
# The defaults are for sums of squares.
# (scoring, a row's sum of squared codes) -> the score that it starts from
start_of = method("start_of", _half_square)
# (scoring, origin, score) -> the least and the greatest span, in steps
spans_of = method("spans_of", _roots)
# (scoring, origin, span) -> the score of a row that far away
score_of = method("score_of", lambda _scoring, origin, span: (origin - span * span) / 2)

_ADD_128 = -0x7F7F7F7F7F7F7F80  # flipping each byte's top bit makes it unsigned


class ShortProducts(NamedTuple):
    """Two 16-bit codes to a 32-bit word."""

    row_flip: int = 0
    query_flip: int = 0

    def add_word(self, scores: Lanes, rows: Lanes, word: int) -> Lanes:
        return words.add_short_products(scores, rows, word)

    def origin_of(self, squares: float, _total: float) -> float:
        return squares


class ByteProducts(NamedTuple):
    """Four 8-bit codes to a 32-bit word. Rows carry an extra 128, which the origin takes off."""

    row_flip: int = _ADD_128
    query_flip: int = 0

    def add_word(self, scores: Lanes, rows: Lanes, word: int) -> Lanes:
        return words.add_byte_products(scores, rows, word)

    def origin_of(self, squares: float, total: float) -> float:
        return squares + 256.0 * total


class ByteDifferences(NamedTuple):
    """Eight 8-bit codes to a 64-bit word."""

    row_flip: int = _ADD_128
    query_flip: int = _ADD_128

    def add_word(self, scores: Lanes, rows: Lanes, word: int) -> Lanes:
        return words.subtract_byte_differences(scores, rows, word)

    def start_of(self, _squares: float) -> int:
        return 0

    def origin_of(self, _squares: float, _total: float) -> float:
        return 0.0

    def spans_of(self, _origin: float, score: int) -> tuple[float, float]:
        return -float(score), -float(score)

    def score_of(self, _origin: float, span: float) -> float:
        return -span


class Coding(NamedTuple):
    scoring: Any
    code_type: np.dtype[Any]
    word_type: np.dtype[Any]


BYTES = Coding(ByteProducts(), np.dtype(np.int8), np.dtype(np.int32))
SHORTS = Coding(ShortProducts(), np.dtype(np.int16), np.dtype(np.int32))
DIFFERENCES = Coding(ByteDifferences(), np.dtype(np.int8), np.dtype(np.int64))

_MOST_AXES = 1 << 15  # beyond this, the scores of bytes could overflow


def codings_for(estimator: Any, axes: int) -> list[Coding]:
    """List the codings that can screen an estimate, coarsest and fastest first."""
    if axes > _MOST_AXES:
        return []
    if isinstance(estimator, estimates.Squares):
        return [BYTES, SHORTS] if words.HAS_BYTE_PRODUCTS else [SHORTS]
    return [DIFFERENCES] if isinstance(estimator, estimates.Absolutes) else []
