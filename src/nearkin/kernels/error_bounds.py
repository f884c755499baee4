"""The error margins that let a reduced distance exclude a row.

For a query and any stored row, let `s` be the distance between their points as an engine computes
it, `to_distance(reduced distance)`. Let `g` be what `s` would be without rounding, which rises with
the exact distance. Every metric guarantees::

    s <= factor * g + absolute_error    and    g <= factor * s + absolute_error
    g <= scale * (exact distance) ** power

`factor` covers the relative errors, which come from rounding in the sums. The query's
`absolute_error` covers rounding in the transform from rows to points, and underflow. Both
thresholds below follow by substitution, and a row is dropped only when its reduced distance is
strictly above one of them.
"""

import math
from typing import NamedTuple

from nearkin.kernels.reduced_distances import Reduced, from_distance, to_distance
from nearkin.kernels.registry import inline

# Distances below this are never told apart, which covers every term that underflows.
SMALLEST_DISTANCE = 1e-150


class ErrorBounds(NamedTuple):
    reduced: Reduced
    factor: float
    relative_error: float  # of `to_distance(reduced distance)` alone
    scale: float = 1.0
    power: float = 1.0
    underflow: float = SMALLEST_DISTANCE  # the absolute error in `to_distance(reduced distance)`
    least: float = 0.0  # the lowest reduced distance. If it is negative, `factor` must be 1


@inline
def threshold_for_distance(bounds: ErrorBounds, distance: float, absolute_error: float) -> float:
    """Return the highest reduced distance that a row within the exact `distance` can have."""
    ideal = max(distance, bounds.least)  # a user's metric may be negative
    ideal = bounds.scale * (ideal if bounds.power == 1.0 else math.pow(ideal, bounds.power))
    return from_distance(bounds.reduced, bounds.factor * ideal + absolute_error)


@inline
def threshold_for_reduced(bounds: ErrorBounds, value: float, absolute_error: float) -> float:
    """Return the highest reduced distance of a row truly no farther than one that has `value`."""
    ideal = bounds.factor * to_distance(bounds.reduced, value) + absolute_error
    return from_distance(bounds.reduced, bounds.factor * ideal + absolute_error)
