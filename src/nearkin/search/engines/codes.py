"""Round points to a grid of small integers, and record how far each one moved.

Points are first clipped to the grid's box, and then drawn in to a ball around its centre. Neither
ever moves two points apart, so for points `x`, `q` and their codes `X`, `Q`, with spans in steps
of the grid::

    |X - Q| - rounding(x) - rounding(q)  <=  |x - q|  <=  |X - Q| + moved(x) + moved(q)

where `rounding` is measured from the clipped point, and `moved` from the point itself. A wild row
therefore loosens only its own upper bound.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Floats
from nearkin.search.metrics.estimates import accumulate, to_span
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import convert, lane_numbers, lane_sum, maximum, minimum, splat
from nearkin.search.runtime.memory import load, load_where, write

_STEP = 8
_ROUNDER = 1.5 * 2.0**52  # adding this, then taking it away, rounds to a whole number
# A product and half a square must fit in 32 bits, even after rounding. No byte code is this long.
_RADIUS = 37_700.0
_SMALLEST_STEP = 1e-150
# Scaling to the grid is off by 2 ulps of the code, and the sums by less than this share.
_SAFETY = 1e-6


class Grid(NamedTuple):
    centre: Floats  # padded with zeros to a multiple of 8
    step: float
    highest: float  # codes run from -highest - 1 to highest


class Coded(NamedTuple):
    codes: NDArray[Any]  # points x axes, padded with zeros
    squares: Floats  # the sum of each point's squared codes
    sums: Floats
    rounding: Floats
    moved: Floats


def fit_grid(sample: NDArray[Any], code_type: np.dtype[Any]) -> Grid:
    """Lay a grid over a sample of the points, leaving out any that lie far from the rest."""
    axes, highest = sample.shape[1], np.iinfo(code_type).max
    middle = np.sort(sample[:63], axis=0)[min(len(sample), 63) // 2].astype(np.float64)
    reach = np.abs(sample - middle).max(axis=1)
    sample = sample[reach <= 4 * np.sort(reach)[len(reach) * 19 // 20]]
    if code_type.itemsize == 1:
        low, high = sample.min(axis=0).astype(np.float64), sample.max(axis=0).astype(np.float64)
        step = float((high - low).max()) / (2 * highest + 1)
    else:  # 16 bits can afford to cover twice what was seen
        low = high = middle
        step = 2 * float(np.linalg.norm(sample - middle, axis=1).max()) / highest
    step = max(step, _SMALLEST_STEP)
    if step <= 1 and (sample == np.rint(sample)).all():
        step = 1.0 / int(1 / max(step, 1e-3))  # whole numbers then fall on the grid
    centre = np.zeros(-(-axes // _STEP) * _STEP)
    centre[:axes] = low + np.ceil((high - low) / step / 2) * step
    return Grid(centre, step, float(highest))


def empty_codes(count: int, grid: Grid, code_type: np.dtype[Any], spare: int = 0) -> Coded:
    codes = np.empty((count + spare, len(grid.centre)), code_type)
    codes[count:] = 0
    return Coded(codes, *np.empty((4, count)))


def read_only(points: NDArray[Any]) -> NDArray[Any]:
    """So that one compiled kernel serves, whichever the caller's array is."""
    points = points.view()
    points.flags.writeable = False
    return points


@inline
def _encode_one(
    points: NDArray[Any], point: int, shrink: float, grid: Grid, estimator: Any, coded: Coded
) -> float:
    """Return the length of the point as it was rounded."""
    axes, padded, scale = points.shape[1], len(grid.centre), 1.0 / grid.step
    lengths = squares = sums = rounding = moved = splat(0.0, _STEP)
    for axis in range(0, axes, _STEP):
        real = lane_numbers(np.int64, _STEP) < axes - axis
        values = convert(load_where(points, point * axes + axis, real), np.float64)
        exact = (values - load(grid.centre, axis, _STEP)) * scale
        clipped = minimum(maximum(exact, -grid.highest - 1.0), grid.highest) * shrink
        codes = (clipped + _ROUNDER) - _ROUNDER
        narrow = convert(convert(codes, np.int32), coded.codes.dtype)
        write(coded.codes, point * padded + axis, narrow)
        lengths += clipped * clipped
        squares += codes * codes
        sums += codes
        rounding = accumulate(estimator, rounding, clipped - codes)
        moved = accumulate(estimator, moved, exact - codes)
    coded.squares[point], coded.sums[point] = lane_sum(squares), lane_sum(sums)
    coded.rounding[point] = to_span(estimator, lane_sum(rounding)) * (1 + _SAFETY) + _SAFETY
    coded.moved[point] = to_span(estimator, lane_sum(moved)) * (1 + _SAFETY) + _SAFETY
    return math.sqrt(lane_sum(lengths))


@kernel
def encode(points: NDArray[Any], grid: Grid, estimator: Any, coded: Coded) -> None:
    """Round C-ordered float points to the grid."""
    for point in range(len(points)):
        length = _encode_one(points, point, 1.0, grid, estimator, coded)
        if length > _RADIUS:
            _encode_one(points, point, _RADIUS / length, grid, estimator, coded)
