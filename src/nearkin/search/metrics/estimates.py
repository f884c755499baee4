"""The cheap, vectorised sums that engines rank rows by.

An estimate is a per-axis term and a way to combine terms. It never shrinks when a difference
grows, so the gaps between a query and a box give a lower bound for every row inside. Its *span*
is the root of it that obeys the triangle inequality, which balls and error margins rely on.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.metrics.formulas import measure
from nearkin.search.metrics.groups import Group, differences
from nearkin.search.runtime.compiling import inline, method
from nearkin.search.runtime.lanes import (
    Lanes,
    absolute,
    maximum,
    minimum,
    reinterpret,
    square_root,
    where,
)

# Spans below this are never told apart, which covers every term that underflows.
SPAN_FLOOR = 1e-150


def _unchanged(_estimator: Any, value: Any) -> Any:
    return value


def _over_axes(estimator: Any, group: Group, point: NDArray[np.float64]) -> Lanes:
    total = group.zeros
    for axis in range(len(point)):
        total = accumulate(estimator, total, differences(group, point, axis))
    return total


estimate = method("estimate", _over_axes)  # (estimator, group, point) -> one for each row
accumulate = method("accumulate")  # (estimator, total, differences) -> total
to_span = method("to_span", _unchanged)  # (estimator, estimate) -> span
from_span = method("from_span", _unchanged)  # (estimator, span) -> estimate
to_spans = method("to_spans", _unchanged)  # the same on Lanes, each within `error` of the truth
from_spans = method("from_spans", _unchanged)


class Squares(NamedTuple):
    """The sum of squared differences."""

    error: float  # the relative error of a span
    floor: float = SPAN_FLOOR  # its absolute error

    def accumulate(self, total: Lanes, gaps: Lanes) -> Lanes:
        return total + gaps * gaps

    def to_span(self, total: float) -> float:
        return math.sqrt(total)

    def to_spans(self, estimates: Lanes) -> Lanes:
        return square_root(estimates)

    def from_span(self, span: float) -> float:
        return span * span

    def from_spans(self, spans: Lanes) -> Lanes:
        return spans * spans


class Absolutes(NamedTuple):
    """The sum of absolute differences."""

    error: float
    floor: float = SPAN_FLOOR

    def accumulate(self, total: Lanes, gaps: Lanes) -> Lanes:
        return total + absolute(gaps)


class Largest(NamedTuple):
    """The largest absolute difference."""

    error: float
    floor: float = SPAN_FLOOR

    def accumulate(self, total: Lanes, gaps: Lanes) -> Lanes:
        return maximum(total, absolute(gaps))


class Mismatches(NamedTuple):
    """The number of differences that are not zero."""

    error: float
    floor: float = SPAN_FLOOR

    def accumulate(self, total: Lanes, gaps: Lanes) -> Lanes:
        return total + where(gaps != 0.0, 1.0, 0.0)


class Powers(NamedTuple):
    """The sum of absolute differences to the power `p`, each only roughly."""

    error: float
    floor: float
    p: float
    root: float  # max(p, 1): below 1, the sum itself obeys the triangle inequality

    def accumulate(self, total: Lanes, gaps: Lanes) -> Lanes:
        return total + rough_power(absolute(gaps), self.p)

    def to_span(self, total: float) -> float:
        return math.pow(total, 1.0 / self.root)

    def from_span(self, span: float) -> float:
        return math.pow(span, self.root)

    def to_spans(self, estimates: Lanes) -> Lanes:
        return where(estimates < np.inf, rough_power(estimates, 1.0 / self.root), np.inf)

    def from_spans(self, spans: Lanes) -> Lanes:
        return rough_power(spans, self.root)


class Exact(NamedTuple):
    """The distance itself, for a formula that has nothing cheaper. Negative ones count as 0."""

    formula: Any
    error: float
    floor: float = SPAN_FLOOR

    def estimate(self, group: Group, point: NDArray[np.float64]) -> Lanes:
        return maximum(measure(self.formula, group, point), 0.0)


def powers(p: float, columns: int) -> Powers:
    """Make the estimator for one exponent.

    A term's logarithm is off by at most `p * 0.0011 + 0.00023` (see `rough_power`), so a span
    is off by under 0.1%. Terms too small for float64 count as 2**-1022, and differences too small
    as 2**-1023, which `floor` covers.
    """
    root = max(p, 1.0)
    floor = (columns * 2.0 ** (-1000 * min(p, 1.0))) ** (1 / root)
    return Powers(error=0.002, floor=max(floor, SPAN_FLOOR), p=p, root=root)


_ONE = 1023 << 52
_MANTISSA = (1 << 52) - 1
_TWO_TO_52 = 1075 << 52  # adding a small integer to these bits adds it to the float 2**52


@inline
def rough_power(values: Lanes, p: float) -> Lanes:
    """Return `values ** p` as `2 ** (p * log2(values))`, with a cubic for each function.

    On the mantissa, the cubic for log2 is within 0.0011, and the one for exp2 within a factor of
    1.00016. Both are exact at the ends, so neighbouring octaves meet.
    """
    word = reinterpret(values, np.int64)
    exponent = reinterpret((word >> 52) | _TWO_TO_52, np.float64) - (2.0**52 + 1023.0)
    above = reinterpret((word & _MANTISSA) | _ONE, np.float64) - 1.0
    logarithm = exponent + above * (1.4208645 + above * (above * 0.1563861 - 0.5772506))
    wanted = minimum(maximum(logarithm * p, -1021.5), 1024.5)
    rounded = (wanted + 1022.5) + 2.0**52  # its low bits hold floor(wanted) + 1023
    fraction = wanted - (rounded - (2.0**52 + 1023.0))
    octave = reinterpret(reinterpret(rounded, np.int64) << 52, np.float64)
    return octave * (1.0 + fraction * (0.6954243 + fraction * (0.2263077 + fraction * 0.078268)))
