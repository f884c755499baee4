"""Partition 16-bit codes into lists by k-means (Lloyd, "Least Squares Quantization in PCM", 1982).

The arithmetic is exact and the start is fixed, so a build repeats.
"""

import numpy as np

from nearkin.arrays import Array, Longs
from nearkin.kernels.products import sum_by_list
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.cpu.factors import make_factors, products_with, squared_lengths
from nearkin.search.storage import BLOCK_VALUES

SAMPLED_PER_LIST = 32
_ITERATIONS = 3  # more hardly tighten the lists


def fit_centres(sample: Array, count: int, threads: int) -> Array:
    """Return at most `count` centres, starting from the first points of a well-mixed sample."""
    centres = sample[:count]
    for _ in range(_ITERATIONS):
        numbers = nearest_centres(sample, centres, threads)
        sizes, sums = (
            np.bincount(numbers, minlength=len(centres)),
            np.zeros(centres.shape, np.int64),
        )
        sum_by_list(sample, numbers, sums)
        centres = np.rint(sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.int16)
    return centres


def nearest_centres(points: Array, centres: Array, threads: int) -> Longs:
    """Return the number of each point's list."""
    numbers = np.zeros(len(points), np.int64)
    if len(centres) == 1:
        return numbers
    factors = make_factors(centres, -(squared_lengths(centres) >> 1))
    factors.biases[len(centres) :] = np.iinfo(np.int32).min

    def assign(block: slice) -> None:
        products_with(points[block], factors).argmax(axis=1, out=numbers[block])

    run_tasks(assign, block_slices(len(points), BLOCK_VALUES // len(factors.biases)), threads)
    return numbers
