"""Weights, votes and means: pure functions of a search result.

Every model votes through `NeighborWeights`, whether its queries have k neighbours each or any number.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Longs = NDArray[np.int64]
Weighting = str | Callable[[NDArray[Any]], Any] | None

# Each takes a distance as a share of the bandwidth.
KERNELS: dict[str, Callable[[Floats], Floats]] = {
    "triangular": lambda reach: 1 - reach,
    "epanechnikov": lambda reach: 1 - reach * reach,
    "gaussian": lambda reach: np.exp(-2 * reach * reach),
}
WEIGHTINGS = ("uniform", "distance", *KERNELS)


class NeighborWeights(NamedTuple):
    """One entry for each (query, neighbour), query by query, nearest first."""

    query_count: int
    queries: Longs
    rows: Longs
    weights: Floats

    def totals(self, values: NDArray[Any] | None = None) -> Floats:
        """Sum the weights, or one value a ballot, for each query."""
        sums = np.bincount(self.queries, self.weights if values is None else values, self[0])
        return sums.astype(np.float64, copy=False)

    def scaled(self, row_weights: Floats | None) -> "NeighborWeights":
        """Multiply each ballot by its row's own weight."""
        if row_weights is None:
            return self
        return self._replace(weights=self.weights * row_weights[self.rows])


def is_kernel(weighting: Weighting) -> bool:
    return isinstance(weighting, str) and weighting in KERNELS


def flatten(lines: Any) -> NDArray[Any]:
    """Join the lines of a result, which is a matrix or one array for each query."""
    return lines.ravel() if getattr(lines, "ndim", 1) == 2 else np.concatenate(list(lines))


def weigh_neighbors(
    distances: NDArray[Any], rows: NDArray[Any], weighting: Weighting, bandwidths: Any = None
) -> NeighborWeights:
    """Weigh the neighbours that a search found. A kernel needs each query's bandwidth."""
    sizes = rows.shape[1] if rows.ndim == 2 else np.fromiter(map(len, rows), np.int64, len(rows))
    queries = np.arange(len(rows)).repeat(sizes)
    ballots = NeighborWeights(len(rows), queries, flatten(rows), np.ones(len(queries)))
    if weighting is None or weighting == "uniform":
        return ballots
    if callable(weighting):
        weights = _checked(ballots, weighting(distances))
    elif weighting == "distance":
        with np.errstate(divide="ignore", over="ignore"):
            weights = _finite(ballots, 1 / flatten(distances))
    else:
        widths = np.broadcast_to(bandwidths, len(rows))[queries]
        inside = flatten(distances) < widths
        reach = np.divide(flatten(distances), widths, out=np.ones(len(queries)), where=inside)
        weights = KERNELS[weighting](reach)
        weights[ballots.totals(weights)[queries] == 0] = 1  # all on the rim, so all alike
    return ballots._replace(weights=weights)


def from_weights(rows: Longs, weights: Floats) -> NeighborWeights:
    """Return the ballots of neighbours that are already weighed."""
    return weigh_neighbors(weights, rows, "uniform")._replace(weights=weights.ravel())


def weigh_nearest(distances: Floats, rows: Longs, k: int, weighting: Weighting) -> NeighborWeights:
    """Weigh the first `k` neighbours. A kernel reaches to the next one, or a little past all."""
    bandwidths = None
    if is_kernel(weighting):
        bandwidths = distances[:, k] if k < rows.shape[1] else distances[:, k - 1] * (1 + 1 / k)
    return weigh_neighbors(distances[:, :k], rows[:, :k], weighting, bandwidths)


def _checked(ballots: NeighborWeights, given: Any) -> Floats:
    weights = ballots.weights if given is None else np.asarray(flatten(given), np.float64)
    if weights.shape != ballots.weights.shape or np.isnan(weights).any():
        raise ValueError("The weights function must return a number for each distance.")
    return _finite(ballots, weights)


def _finite(ballots: NeighborWeights, weights: Floats) -> Floats:
    """Where a query has infinite weights, as exact matches get, let only those vote."""
    infinite = np.isinf(weights)
    if not infinite.any():
        return weights
    return np.where(ballots.totals(infinite)[ballots.queries] > 0, infinite, weights)


def check_all_voted(votes: Floats) -> None:
    if not (voted := votes.any(axis=1)).all():
        raise ValueError(
            f"Every neighbour of row {voted.argmin()} of X has a weight of zero, so it has no "
            "vote. Use weights that stay above zero."
        )


def tally(ballots: NeighborWeights, labels: NDArray[Any], classes: int) -> Floats:
    """Return the weight that each query gives each class."""
    cells = ballots.queries * classes + labels[ballots.rows]
    totals = np.bincount(cells, ballots.weights, ballots.query_count * classes)
    return totals.reshape(-1, classes).astype(np.float64, copy=False)


def shares(votes: Floats) -> Floats:
    """Scale each query's votes to sum to 1, unless it has none."""
    totals = votes.sum(axis=1, keepdims=True)
    return votes / (totals + (totals == 0))


def weighted_sum(ballots: NeighborWeights, targets: NDArray[Any]) -> Floats:
    """Return each query's sum of its neighbours' targets, each times its weight."""
    return ballots.totals(ballots.weights * targets[ballots.rows])


def mean(sums: Floats, totals: Floats) -> Floats:
    """Divide weighted sums by their total weights. A query without votes gets NaN."""
    return sums / np.where(totals == 0, np.nan, totals)
