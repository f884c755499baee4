"""Weights, votes and means: pure functions of a search result.

Every model votes through `Ballots`, whether its queries have k neighbours each or any number.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Longs = NDArray[np.int64]


class Ballots(NamedTuple):
    """One entry for each (query, neighbour), query by query, nearest first."""

    query_count: int
    queries: Longs
    rows: Longs
    distances: Floats
    weights: Floats


def cast_ballots(distances: NDArray[Any], rows: NDArray[Any], weighting: str) -> Ballots:
    """Weigh the neighbours that a search found."""
    count, k = rows.shape
    queries, flat = np.repeat(np.arange(count), k), distances.ravel()
    weights = np.ones(len(flat)) if weighting == "uniform" else _inverse(flat, queries, count)
    return Ballots(count, queries, rows.ravel(), flat, weights)


def _inverse(distances: Floats, queries: Longs, count: int) -> Floats:
    """Weigh by 1 / distance. Where a query matches rows exactly, only those vote."""
    exact = distances < np.finfo(np.float64).tiny
    weights = 1 / np.where(exact, 1.0, distances)
    if exact.any():
        matched = np.bincount(queries[exact], minlength=count) > 0
        weights = np.where(matched[queries], exact, weights)
    return weights


def tally(ballots: Ballots, labels: Longs, classes: int) -> Floats:
    """Return the weight that each query gives each class."""
    cells = ballots.queries * classes + labels[ballots.rows]
    totals = np.bincount(cells, ballots.weights, ballots.query_count * classes)
    return totals.reshape(-1, classes).astype(np.float64, copy=False)


def shares(votes: Floats) -> Floats:
    """Scale each query's votes to sum to 1."""
    return votes / votes.sum(axis=1, keepdims=True)


def mean(ballots: Ballots, targets: NDArray[Any]) -> Floats:
    """Return each query's weighted mean of its neighbours' targets."""
    weighted = ballots.weights * targets[ballots.rows]
    totals = np.bincount(ballots.queries, ballots.weights, ballots.query_count)
    return np.bincount(ballots.queries, weighted, ballots.query_count) / totals
