"""The inner loops of learning, in float32. They steer the weights, and never touch an answer."""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Integers, Singles
from nearkin.search.runtime.compiling import inline, loose_kernel

_ZERO, _ONE, _FAR = np.float32(0), np.float32(1), np.float32(1e9)
_SOFTENING = np.float32(1e-3)  # above the rounding in squared distances from a matrix product


class Side(NamedTuple):
    """The queries, or the neighbours, of one step."""

    squares: Singles  # each point's squared length
    levels: Integers  # categories x rows
    groups: Integers
    targets: Singles


class Votes(NamedTuple):
    means: Singles  # by query: the vote for its own class, or the mean target
    extras: Singles  # the same mean of a second quantity
    mismatch_gradients: Singles  # queries x categories


@inline
def _decay(distance: np.float32) -> np.float32:
    """Return nearly exp(-distance), as the 256th power of a line."""
    value = max(_ONE - distance * np.float32(1 / 256), np.float32(0.85))
    for _ in range(8):
        value *= value
    return value


@loose_kernel
def vote(
    products: Singles,
    queries: Side,
    neighbours: Side,
    weights: Singles,
    extras: Singles,
    mismatches: Singles,
    classifying: bool,
    scratch: Singles,
    votes: Votes,
) -> None:
    """Let all neighbours outside each query's group vote, with weight exp(-distance).

    `products` holds the points' dot products, and is overwritten with the gradient of each query's
    mean in half of each squared distance.
    """
    distances, targets, count = scratch[0], scratch[1], products.shape[1]
    keys = distances.view(np.int32)  # whole numbers find a minimum in SIMD, and order alike
    for query in range(len(products)):
        line, own_square = products[query], queries.squares[query]
        for row in range(count):
            distances[row] = own_square + neighbours.squares[row] - line[row] - line[row]
        for category in range(len(mismatches)):
            levels, level = neighbours.levels[category], queries.levels[category, query]
            square = mismatches[category] * mismatches[category]
            for row in range(count):
                distances[row] += square if levels[row] != level else _ZERO
        group, target, lowest = queries.groups[query], queries.targets[query], np.int32(2**31 - 1)
        for row in range(count):
            distance = math.sqrt(max(distances[row], _ZERO) + _SOFTENING)
            distances[row] = _FAR if neighbours.groups[row] == group else distance
        for row in range(count):
            lowest = min(lowest, keys[row])
            other = neighbours.targets[row]
            targets[row] = (_ONE if other == target else _ZERO) if classifying else other
        nearest, total, mean, extra = np.int32(lowest).view(np.float32), _ZERO, _ZERO, _ZERO
        for row in range(count):
            line[row] = weight = _decay(distances[row] - nearest) * weights[row]
            total += weight
            mean += weight * targets[row]
            extra += weight * extras[row]
        votes.means[query], votes.extras[query], mean = mean / total, extra / total, mean / total
        for row in range(count):
            line[row] *= (mean - targets[row]) / (total * distances[row])
        for category in range(len(mismatches)):
            levels, level = neighbours.levels[category], queries.levels[category, query]
            gradient = _ZERO
            for row in range(count):
                gradient += line[row] if levels[row] != level else _ZERO
            votes.mismatch_gradients[query, category] = gradient


@loose_kernel
def warp(heights: Singles, lines: Integers, onward: Singles, points: Singles) -> None:
    """Write each number's height, between those of its knots, into the first axes."""
    for row in range(len(points)):
        for number in range(len(heights)):
            line = np.uint32(lines[row, number])
            low, high = heights[number, line], heights[number, line + np.uint32(1)]
            points[row, number] = low + (high - low) * onward[row, number]


@loose_kernel
def unwarp(gradients: Singles, lines: Integers, onward: Singles, height_gradients: Singles) -> None:
    """Add the gradients in the first axes of points to the gradients in the heights of knots."""
    for row in range(len(gradients)):
        for number in range(len(height_gradients)):
            line, upper = (
                np.uint32(lines[row, number]),
                gradients[row, number] * onward[row, number],
            )
            height_gradients[number, line] += gradients[row, number] - upper
            height_gradients[number, line + np.uint32(1)] += upper
