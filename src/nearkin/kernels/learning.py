"""The inner loops of Neighbourhood Components Analysis, in float32.

They steer the weights, and never touch an answer. `table/learning/nca.py` cites the method, and
carries their gradients on to the parameters.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Integers, Singles
from nearkin.kernels.registry import fast_math_kernel, inline

_ZERO, _ONE = np.float32(0), np.float32(1)
_FAR = np.float32(1e9)  # the distance to a row of the query's own group
_SOFTENING = np.float32(1e-3)  # above the rounding in squared distances from a matrix product


class VoteRows(NamedTuple):
    """The queries, or the neighbours, of one step."""

    squared_norms: Singles
    levels: Integers  # categories x rows
    groups: Integers
    targets: Singles


class SoftVotes(NamedTuple):
    means: Singles  # by query: the vote for its own class, or the mean target
    extra_means: Singles  # the same mean of the neighbours' `extras`
    mismatch_gradients: Singles  # queries x categories


def empty_pairs(queries: int, neighbors: int) -> Singles:
    """Allocate the `pairs` of `soft_vote`, with a kilobyte to spare at each end.

    LLVM guards a vectorised loop with a test that what it writes is a few vectors away from what
    it reads, and otherwise runs a scalar loop, which sums in another order. Without the margin, a
    small table's fit would depend on where its arrays happened to be allocated.
    """
    margin = 256
    padded = np.empty(queries * neighbors + 2 * margin, np.float32)
    return padded[margin:-margin].reshape(queries, neighbors)


@inline
def _exp_of_minus(distance: np.float32) -> np.float32:
    """Return `(1 - distance / 256) ** 256`, which is nearly `exp(-distance)` and vectorises.

    It levels off at `0.85 ** 256`, about 1e-18, which keeps clear of slow subnormal numbers.
    """
    value = max(_ONE - distance * np.float32(1 / 256), np.float32(0.85))
    for _ in range(8):
        value *= value
    return value


@fast_math_kernel
def soft_vote(
    pairs: Singles,
    queries: VoteRows,
    neighbors: VoteRows,
    weights: Singles,
    extras: Singles,
    mismatches: Singles,
    classifying: bool,
    scratch: Singles,
    votes: SoftVotes,
) -> None:
    """Let all the neighbours outside each query's group vote, and differentiate the vote.

    For query `i` and neighbour `j`, where the target `t[j]` of a class is 1 if it is the query's::

        d[i, j] = sqrt(|p[i] - q[j]| ** 2 + the squared mismatches of their levels + _SOFTENING)
        w[i, j] = weights[j] * exp(-d[i, j]), scaled to sum to 1 over j
        mean[i] = sum_j w[i, j] * t[j]
        G[i, j] = d mean[i] / d (d[i, j] ** 2 / 2) = w[i, j] * (mean[i] - t[j]) / d[i, j]

    `pairs` holds the dot products `p[i] . q[j]`, and is overwritten with `G`. A category's mismatch
    gradient is the sum of `G` over the neighbours that differ from the query in it.
    """
    distances, targets = scratch[0], scratch[1]
    count = pairs.shape[1]
    keys = distances.view(np.int32)  # whole numbers find a minimum in SIMD, and order alike
    for query in range(len(pairs)):
        pair = pairs[query]
        own_square = queries.squared_norms[query]
        for row in range(count):
            distances[row] = own_square + neighbors.squared_norms[row] - pair[row] - pair[row]
        for category in range(len(mismatches)):
            levels, level = neighbors.levels[category], queries.levels[category, query]
            square = mismatches[category] * mismatches[category]
            for row in range(count):
                distances[row] += square if levels[row] != level else _ZERO
        group, target = queries.groups[query], queries.targets[query]
        for row in range(count):
            distance = math.sqrt(max(distances[row], _ZERO) + _SOFTENING)
            distances[row] = _FAR if neighbors.groups[row] == group else distance
        lowest = np.int32(2**31 - 1)
        for row in range(count):
            lowest = min(lowest, keys[row])
            other = neighbors.targets[row]
            targets[row] = (_ONE if other == target else _ZERO) if classifying else other
        nearest = np.int32(lowest).view(np.float32)
        total = mean = extra = _ZERO
        for row in range(count):
            pair[row] = weight = _exp_of_minus(distances[row] - nearest) * weights[row]
            total += weight
            mean += weight * targets[row]
            extra += weight * extras[row]
        mean /= total
        votes.means[query] = mean
        votes.extra_means[query] = extra / total
        for row in range(count):
            pair[row] *= (mean - targets[row]) / (total * distances[row])
        for category in range(len(mismatches)):
            levels, level = neighbors.levels[category], queries.levels[category, query]
            gradient = _ZERO
            for row in range(count):
                gradient += pair[row] if levels[row] != level else _ZERO
            votes.mismatch_gradients[query, category] = gradient


@fast_math_kernel
def splines(heights: Singles, slots: Integers, fractions: Singles, points: Singles) -> None:
    """Write each number's height, between those of its knots, into the first axes."""
    for row in range(len(points)):
        for number in range(len(heights)):
            slot = np.uint32(slots[row, number])
            low, high = heights[number, slot], heights[number, slot + np.uint32(1)]
            points[row, number] = low + (high - low) * fractions[row, number]


@fast_math_kernel
def spline_gradients(gradients: Singles, slots: Integers, fractions: Singles, out: Singles) -> None:
    """Add to `out` the gradients in the knots' heights, given those in the points' first axes.

    A point is `(1 - fraction) * low + fraction * high`, so its gradient is divided likewise.
    """
    for row in range(len(gradients)):
        for number in range(len(out)):
            slot = np.uint32(slots[row, number])
            upper = gradients[row, number] * fractions[row, number]
            out[number, slot] += gradients[row, number] - upper
            out[number, slot + np.uint32(1)] += upper
