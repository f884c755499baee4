"""Fit a scalar quantizer to the rows, and make its codes."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nearkin.arrays import Array, aligned_empty, column_medians
from nearkin.kernels.cascade_scan import FineRows
from nearkin.kernels.products import HIGHEST_CODE, LONGEST_CODE
from nearkin.kernels.quantizer import AXES_AT_ONCE, Encoded, ScalarQuantizer, encode
from nearkin.kernels.reduced_distances import SumOfSquares
from nearkin.memory import check_fits
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import BLOCK_VALUES

MOST_AXES = 1 << 15  # the margins for rounding and the room in sums are derived up to this

_SAMPLE_VALUES = 1 << 16  # for the quantizer's range; a row outside it only has looser bounds
_SMALLEST_STEP = 1e-150


def fit_quantizer(table: Array, metric: Metric, highest: float, longest: float) -> ScalarQuantizer:
    """Cover the first rows' points, but for any that lie 4 times farther out than 95% of them."""
    sample = metric.transform(table[: max(256, min(4096, _SAMPLE_VALUES // table.shape[1]))])
    axes = sample.shape[1]
    median = column_medians(sample[:63])
    extents = np.abs(sample - median).max(axis=1)
    sample = sample[extents <= 4 * np.sort(extents)[len(extents) * 19 // 20]]
    if highest < 128:
        low, high = sample.min(axis=0).astype(np.float64), sample.max(axis=0).astype(np.float64)
        step = float((high - low).max()) / (2 * highest + 1)
    else:  # 16 bits can afford to cover heavy tails: an axis takes twice the longest seen
        low = high = median
        step = float(np.linalg.norm(sample - median, axis=1).max()) / (highest / 2)
    step = max(step, _SMALLEST_STEP)
    if step <= 1 and (sample == np.rint(sample)).all():
        step = 1.0 / int(1 / max(step, 1e-3))  # whole numbers are then encoded without error
    centre = np.zeros(-(-axes // AXES_AT_ONCE) * AXES_AT_ONCE)
    centre[:axes] = low + np.ceil((high - low) / step / 2) * step
    return ScalarQuantizer(centre, step, float(highest), longest)


def read_quantizer(fields: dict[str, Any], axes: int) -> ScalarQuantizer:
    """Take back a saved quantizer."""
    centre = saved.array(fields, "centre", np.float64, axes + -axes % AXES_AT_ONCE)
    return ScalarQuantizer(centre, *(float(fields[name]) for name in ScalarQuantizer._fields[1:]))


def check_codes_fit(size: int) -> None:
    check_fits(size, "Codes for this processor", "")


def empty_codes(
    count: int, fitted: ScalarQuantizer, code_type: DTypeLike, spare: int = 0
) -> Encoded:
    codes = aligned_empty((count + spare, len(fitted.centre)), code_type)
    codes[count:] = 0
    return Encoded(codes, *np.empty((3, count)))


def largest_rounding(roundings: Iterable[float]) -> float:
    """Return the largest, raised above the same error as a float32 that was rounded up."""
    return max(roundings) * (1 + 2.0**-21)


def encode_rows(table: Array, metric: Metric, threads: int) -> FineRows:
    """Make the cascade's 16-bit codes, of rows that are in golden-ratio order."""
    quantizer = fit_quantizer(table, metric, HIGHEST_CODE, LONGEST_CODE)
    return encode_points(lambda rows: metric.transform(table[rows]), len(table), quantizer, threads)


def encode_points(
    points_of: Callable[[slice], Array], count: int, quantizer: ScalarQuantizer, threads: int
) -> FineRows:
    codes = aligned_empty((count, len(quantizer.centre)), np.int16)
    errors = np.empty(count, np.float32)

    def fill(block: slice) -> float:
        encoded = Encoded(codes[block], *np.empty((3, block.stop - block.start)))
        encode(points_of(block), quantizer, SumOfSquares(), encoded)
        with np.errstate(over="ignore"):  # an infinite error bounds nothing, which is right
            errors[block] = encoded.errors * (1 + 2.0**-23)
        return float(encoded.roundings.max())

    roundings = run_tasks(fill, block_slices(count, 2 * BLOCK_VALUES // codes.shape[1]), threads)
    rounding = largest_rounding(roundings)
    is_clipped = bool((errors > np.float64(rounding)).any())
    return FineRows(quantizer, codes, errors if is_clipped else errors[:0].copy(), rounding, 0.0)
