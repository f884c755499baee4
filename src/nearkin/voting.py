"""Neighbour weights, class votes and weighted means, as pure functions of a search result.

Every model votes through `NeighborWeights`, whether its queries have k neighbours each or any
number. A neighbour at distance d has one of these weights:

    "uniform"     1, which gives the k-nearest-neighbour rule [1]
    "distance"    1 / d, one of the distance-weighted rules [2]
    a kernel      K(d / h), where the bandwidth h is the radius of a radius query, or else the
                  distance to neighbour k + 1 [3]

References
----------
.. [1] Cover and Hart (1967). Nearest neighbor pattern classification. IEEE Transactions on
   Information Theory 13(1), 21-27.
.. [2] Dudani (1976). The distance-weighted k-nearest-neighbor rule. IEEE Transactions on Systems,
   Man, and Cybernetics 6(4), 325-327.
.. [3] Hechenbichler and Schliep (2004). Weighted k-nearest-neighbor techniques and ordinal
   classification. Discussion Paper 399, SFB 386, Ludwig-Maximilians University Munich.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs

Weighting = str | Callable[[Array], Any] | None

# Each takes u = distance / bandwidth, from 0 to 1. The Gaussian's standard deviation is half the
# bandwidth, so that it too has faded by u = 1, to exp(-2) = 0.14.
KERNELS: dict[str, Callable[[Floats], Floats]] = {
    "triangular": lambda u: 1 - u,
    "epanechnikov": lambda u: 1 - u * u,
    "gaussian": lambda u: np.exp(-2 * u * u),
}
WEIGHTINGS = ("uniform", "distance", *KERNELS)


class NeighborWeights(NamedTuple):
    """Flat arrays with an entry for each (query, neighbour), query by query, nearest first."""

    query_count: int
    queries: Longs
    rows: Longs
    weights: Floats

    def totals(self, values: Array | None = None) -> Floats:
        """Sum the weights, or else one value for each entry, over each query's neighbours."""
        summed = self.weights if values is None else values
        return np.bincount(self.queries, summed, self.query_count).astype(np.float64, copy=False)

    def scaled(self, sample_weights: Floats | None) -> "NeighborWeights":
        """Multiply each neighbour's weight by the sample weight of its row."""
        if sample_weights is None:
            return self
        return self._replace(weights=self.weights * sample_weights[self.rows])


def needs_unsigned_distances(weights: Weighting) -> bool:
    """Tell whether a weighting takes 0 to be the least distance. A function answers for itself."""
    return not callable(weights) and weights not in (None, "uniform")


def is_kernel(weighting: Weighting) -> bool:
    """Tell whether a weighting needs a bandwidth, and so a search for one more neighbour."""
    return isinstance(weighting, str) and weighting in KERNELS


def flatten(result: Array) -> Array:
    """Join the queries' results, which come as a matrix or as one array for each query."""
    return result.ravel() if getattr(result, "ndim", 1) == 2 else np.concatenate(list(result))


def weigh_neighbors(
    distances: Array, rows: Array, weighting: Weighting, bandwidths: Any = None
) -> NeighborWeights:
    """Weigh the neighbours that a search found. A kernel needs one bandwidth, or each query's."""
    counts = rows.shape[1] if rows.ndim == 2 else np.fromiter(map(len, rows), np.int64, len(rows))
    queries = np.arange(len(rows)).repeat(counts)
    uniform = NeighborWeights(len(rows), queries, flatten(rows), np.ones(len(queries)))
    if weighting is None or weighting == "uniform":
        return uniform
    if callable(weighting):
        weights = _checked(uniform, weighting(distances))
    elif weighting == "distance":
        with np.errstate(divide="ignore", over="ignore"):
            weights = _finite(uniform, 1 / flatten(distances))
    else:
        widths = np.broadcast_to(bandwidths, len(rows))[queries]
        flat = flatten(distances)
        u = np.divide(flat, widths, out=np.ones(len(queries)), where=flat < widths)
        weights = KERNELS[weighting](u)
        # If all of a query's neighbours lie at the bandwidth, where K is 0, they count alike.
        weights[uniform.totals(weights)[queries] == 0] = 1
    return uniform._replace(weights=weights)


def from_weights(rows: Longs, weights: Floats) -> NeighborWeights:
    """Wrap neighbours whose weights are already known. Both arrays are queries x k."""
    return weigh_neighbors(weights, rows, "uniform")._replace(weights=weights.ravel())


def weigh_nearest(distances: Floats, rows: Longs, k: int, weighting: Weighting) -> NeighborWeights:
    """Weigh the first `k` neighbours.

    A kernel's bandwidth is the distance to the next neighbour. If there is none, it is where the
    next would be if the distances rose evenly from 0.
    """
    bandwidths = None
    if is_kernel(weighting):
        bandwidths = distances[:, k] if k < rows.shape[1] else distances[:, k - 1] * (1 + 1 / k)
    return weigh_neighbors(distances[:, :k], rows[:, :k], weighting, bandwidths)


def _checked(uniform: NeighborWeights, returned: Any) -> Floats:
    """Check what a user's weights function returned. None stands for uniform weights."""
    weights = uniform.weights if returned is None else np.asarray(flatten(returned), np.float64)
    if weights.shape != uniform.weights.shape or np.isnan(weights).any():
        raise ValueError("The weights function must return a number for each distance.")
    return _finite(uniform, weights)


def _finite(neighbors: NeighborWeights, weights: Floats) -> Floats:
    """Where a query has infinite weights, as exact matches get, let only those vote, equally."""
    infinite = np.isinf(weights)
    if not infinite.any():
        return weights
    return np.where(neighbors.totals(infinite)[neighbors.queries] > 0, infinite, weights)


def check_all_voted(votes: Floats) -> None:
    """Refuse a queries x classes array of votes in which some query has none."""
    if not (voted := votes.any(axis=1)).all():
        raise ValueError(
            f"Every neighbour of row {voted.argmin()} of X has a weight of zero, so it has no "
            "vote. Use weights that stay above zero."
        )


def tally(neighbors: NeighborWeights, labels: Array, classes: int) -> Floats:
    """Return each query's total weight for each class. `labels` numbers each row's class."""
    cells = neighbors.queries * classes + labels[neighbors.rows]
    totals = np.bincount(cells, neighbors.weights, neighbors.query_count * classes)
    return totals.reshape(-1, classes).astype(np.float64, copy=False)


def shares(votes: Floats) -> Floats:
    """Scale each query's votes to sum to 1, unless it has none."""
    totals = votes.sum(axis=1, keepdims=True)
    return votes / np.where(totals == 0, 1, totals)


def weighted_sum(neighbors: NeighborWeights, targets: Array) -> Floats:
    """Return each query's sum of its neighbours' targets, each times its weight."""
    return neighbors.totals(neighbors.weights * targets[neighbors.rows])


def mean(sums: Floats, totals: Floats) -> Floats:
    """Divide weighted sums by their total weights. A query without votes gets NaN."""
    return sums / np.where(totals == 0, np.nan, totals)
